"""`tallygram ngram`: score, mix, prune and sample with the flags of SRILM's `ngram`."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from tallygram.cli.srilm_options import (
    MAX_NUMBERED_FLAG,
    add_common_arguments,
    get_marker_options,
    get_word_options,
    parse_finite_float,
    prepare_command,
)
from tallygram.cli.terminal import print_to_stderr
from tallygram.errors import OptionError, validate_integer
lazy from tallygram.compat.srilm.mixture_list import read_mixture_list
lazy from tallygram.compat.srilm.models import ModelSpec
lazy from tallygram.compat.srilm.ngram import NgramOptions, run_ngram

_MAX_DEBUG_LEVEL = 2
_WEIGHT_SUM_TOLERANCE = 1e-5  # Weights from `compute-best-mix` have six digits.
_MIXTURE_NUMBERS = range(2, MAX_NUMBERED_FLAG + 1)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-lm", metavar="FILE", help="model to read")
    add("-write-lm", metavar="FILE", help="ARPA model to write")
    add("-ppl", metavar="FILE", help="print the perplexity of this text")
    add("-renorm", action="store_true", help="recompute unigram and back-off weights")
    add(
        "-prune-lowprobs", action="store_true", help="remove n-grams less probable than backing off"
    )
    add("-gen", type=int, default=0, metavar="N", help="print N sampled sentences")
    add("-seed", type=int, default=0, metavar="N", help="random seed for -gen (default: 0)")
    add_common_arguments(parser)

    add = parser.add_argument_group(
        "mixing", "-mix-lm2 to -mix-lm9 add models with the weights -mix-lambda2 to -mix-lambda9."
    ).add_argument
    add("-mix-lm", metavar="FILE", help="second model, which gets the remaining weight")
    add(
        "-lambda",
        dest="main_weight",
        type=parse_finite_float,
        default=0.5,
        metavar="WEIGHT",
        help="weight of -lm (default: 0.5)",
    )
    for number in _MIXTURE_NUMBERS:
        add(f"-mix-lm{number}", help=SUPPRESS)
        add(f"-mix-lambda{number}", type=parse_finite_float, default=0.0, help=SUPPRESS)
    add("-read-mix-lms", action="store_true", help="-lm lists lines of: FILE -weight W -order N")
    add("-bayes", type=int, choices=[0], help="score the exact mixture, without building a model")


def run_command(options: Namespace) -> None:
    run_ngram(get_ngram_options(options), print_to_stderr)


def get_ngram_options(options: Namespace) -> NgramOptions:
    """Validate the flags, which `change-lm-vocab` also has, and convert them."""
    if options.lm is None:
        raise OptionError("There is no model. Pass -lm FILE; - is stdin.")
    if options.ppl is not None and options.debug > _MAX_DEBUG_LEVEL:
        raise OptionError(
            f"-debug {options.debug} is not supported with -ppl. Use -debug 2, and check "
            "normalization with `tallygram inspect MODEL --check`."
        )
    model_specs = _list_models(options)
    prepare_command(options, options.ppl, [spec.path for spec in model_specs], [options.write_lm])
    is_exact = options.bayes is not None and len(model_specs) > 1
    for name in ("write_lm", "renorm", "prune", "prune_lowprobs", "gen"):
        if is_exact and getattr(options, name):
            raise OptionError(
                f"-{name.replace('_', '-')} requires a back-off model, which -bayes 0 does not "
                "build. Omit -bayes."
            )
    return NgramOptions(
        model_specs,
        mixing="exact" if is_exact else "simultaneous" if options.read_mix_lms else "pairwise",
        order=options.order,
        renorm=options.renorm,
        prune=options.prune,
        minprune=options.minprune,
        prune_lowprobs=options.prune_lowprobs,
        ppl=options.ppl,
        debug=max(options.debug, 0),
        gen=validate_integer("-gen", options.gen, 0),
        seed=abs(options.seed),
        write_lm=options.write_lm,
        write_vocab=options.write_vocab,
        word_options=get_word_options(options),
        marker_options=get_marker_options(options),
    )


def _list_models(options: Namespace) -> list[ModelSpec]:
    """Return the models of `-lm` and the mixing flags, with their weights."""
    values = vars(options)
    other_specs = [
        ModelSpec(path, options.order, values[f"mix_lambda{number}"])
        for number in _MIXTURE_NUMBERS
        if (path := values[f"mix_lm{number}"]) is not None
    ]
    has_mixture_flags = options.mix_lm is not None or bool(other_specs)
    if options.read_mix_lms:
        if has_mixture_flags:
            raise OptionError(
                "-read-mix-lms cannot be combined with -mix-lm. List every model in -lm."
            )
        return [
            spec._replace(order=min(spec.order, options.order))
            for spec in read_mixture_list(options.lm)
        ]
    if not has_mixture_flags:
        return [ModelSpec(options.lm, options.order)]

    weights = [options.main_weight, *(values[f"mix_lambda{number}"] for number in _MIXTURE_NUMBERS)]
    if min(weights) < 0 or sum(weights) > 1 + _WEIGHT_SUM_TOLERANCE:
        raise OptionError(
            "-lambda and -mix-lambdaN must be at least 0 and sum to at most 1, "
            f"got {' '.join(f'{weight:g}' for weight in weights if weight)}."
        )
    if options.mix_lm is not None:
        other_specs.insert(0, ModelSpec(options.mix_lm, options.order, max(1 - sum(weights), 0.0)))
    model_specs = [ModelSpec(options.lm, options.order, options.main_weight), *other_specs]
    if not any(spec.weight for spec in model_specs):
        raise OptionError("Every model has the weight 0. Set -lambda to a positive number.")
    return model_specs
