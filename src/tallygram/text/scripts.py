"""The scripts that are written without spaces between words."""

import re

# A pattern for one character of each group of scripts, with its approximate number of syllables.
UNSPACED_SCRIPTS = {
    re.compile("[\u3400-\u9fff\ua000-\ua48f\uf900-\ufaff\U00020000-\U000323af]"): 1.0,  # Han, Yi
    re.compile("[\u3040-\u30ff\u3100-\u312f\uff66-\uff9f]"): 0.5,  # Kana, Bopomofo
    # Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Buginese, Balinese, Javanese
    re.compile(
        "[\u0e00-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf]"
    ): 1 / 3,
}
UNSPACED_CHARACTER = re.compile("|".join(script.pattern for script in UNSPACED_SCRIPTS))
