"""The methods that estimate scores and differences, one module for each sampling design."""
