"""The public functions and objects. They check arguments, and call the stages in order."""
