"""Inference of a column's role, such as id, gold or output, from its name."""

import functools
import re

from tallygram.files.table import normalize_column_name

LOG_PROB = r"(total_|token_)?(log(?P<base>10|2)?_?(probs?|probability|likelihood|lik)|logp|ll)"
TOKEN_COUNT = r"(n_?|num_)?(tokens|words)|length|token_count"

_VALUE_SUFFIX = r"(_?(label|class|tag|text|transcript|translation|answer|tree)s?)?"
_ITEM_NOUN = (
    "utt|utterance|item|example|sample|sent|sentence|seg|segment|image|task|question|problem"
    "|instance|prompt|query"
)
# Maps each role to a pattern of normalized column names. The first full match applies.
#   index      row numbers                     metadata   describes an item; never scored
#   id         identifies an item              key        an id, if its values are distinct
#   system     names the row's system          score      a numeric result
#   repeat     numbers the trials of an item   auxiliary  a size or time; a score of last resort
#   gold       the gold standard               output     a system's output
#   label      gold or output, by context      log-prob   a log probability
_ROLE_PATTERNS = {
    "index": r"|unnamed_0|index|idx|row|line|no|nr|index_level_0",
    "id": rf"id|uid|uuid|guid|qid|key|utt|({_ITEM_NOUN})_?(id|idx|index|no|num|number)",
    "system": r"(system|model|sys)(_?(name|id))?",
    "repeat": r"(\w+_)?(seed|epoch|trial|attempt)s?(_(no|num|number|id|idx|index))?"
    r"|(completion|generation)_(id|idx|index)"
    r"|(run|rep|repeat|repetition|replicate|round|rater|annotator|worker|judge)"
    r"(_?(no|num|number|id|idx|index))?",
    "gold": rf"(gold|true|truth|ground_?truth|actual|expected|references?|refs?|y_?true)"
    rf"{_VALUE_SUFFIX}(_?\d+)?",
    "metadata": r"(pred\w*|gold|true|model|label|class|split|fold)_(prob\w*|conf\w*|name|id)"
    r"|(\w+_)?(step|fold|iter|iteration|checkpoint|ckpt)s?(_(no|num|number))?|batch|shard|split"
    r"|lr|learning_rate|batch_size|dropout|temperature|year|timestamp|tstamp|position|date"
    r"|text|sentence|source|src|input|prompt|question|context|title|word|token|group|doc|document"
    r"|speaker|notes?|comments?|lang|language|domain|genre|topic|subject|task|filter|weight"
    r"|confidence|turn|(system|user)_prompt",
    "key": r".*_(id|idx|index)|item|problem|instance|method|engine|file(_?(name|path))?|path"
    r"|(audio|image)(_?(file)?_?path)?",
    "score": r"(\w+_)?(score|value|reward)s?(_\w+|\d+)?|passed|(is_)?correct",
    "auxiliary": r"(\w+_)?(length|len|size|tokens|time|seconds)|n|(n|num)_\w+|count|chars"
    rf"|runtime|duration|(is|has)_\w+|(prob|probability|logit)s?(_\w+)?|{TOKEN_COUNT}",
    "output": r"(y_?)?(pred|predicted|predictions?|preds|hyp|hyps|hypothesis|hypotheses|outputs?"
    r"|sys|system|model|guess|candidate|baseline|hat|mt)(_.*|\d+|[a-z])?|.*_(pred|prediction|hyp)",
    "label": r"labels?|class|category|targets?|y|(\w+_)?tags?|answer|transcript(ion)?|translation"
    r"|tree",
    "log-prob": LOG_PROB,
}
_ROLE_REGEXES = {role: re.compile(pattern) for role, pattern in _ROLE_PATTERNS.items()}


@functools.lru_cache(maxsize=1 << 13)
def get_role(name: str) -> str | None:
    """Return the key of `_ROLE_PATTERNS` that `name` matches, or None for an unknown name."""
    normalized_name = normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:200]))
    if not normalized_name and name.strip(" #"):
        return None
    return next(
        (role for role, regex in _ROLE_REGEXES.items() if regex.fullmatch(normalized_name)), None
    )
