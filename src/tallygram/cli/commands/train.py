"""`tallygram train`: estimate a model from text or counts."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from tallygram.cli.options import (
    add_corpus_options,
    add_json_option,
    add_model_output_options,
    add_order_option,
    add_resource_options,
    add_seed_option,
    add_text_argument,
    add_threads_option,
)
from tallygram.lm.training.methods.registry import METHODS
lazy from tallygram.api.training import train
lazy from tallygram.cli.inputs import get_input_paths, open_optional_source, open_text_source
lazy from tallygram.cli.library_calls import call_with_options, choose_temp_dir, open_cluster_client
lazy from tallygram.cli.models import (
    format_model,
    print_model_summary,
    save_model,
    validate_model_output,
)
lazy from tallygram.execution import memory


def add_arguments(parser: ArgumentParser) -> None:
    add_threads_option(parser)
    add_text_argument(parser)
    add_model_output_options(parser)
    add_json_option(parser)

    group = parser.add_argument_group("model")
    add_order_option(group)
    add = group.add_argument
    add("--method", help=f"smoothing method: {', '.join(METHODS)} (default: kneser-ney)")
    add("--dev", metavar="TEXT", help="development text on which to fit the method's parameters")
    add(
        "--prune",
        type=int,
        nargs="+",
        metavar="T",
        help="for each order, drop n-grams that occur at most T times; the last T repeats",
    )

    add = parser.add_argument_group(
        "parameters", "Parameters set here are not fitted."
    ).add_argument
    add(
        "--lambda",
        dest="lambda_",
        type=float,
        metavar="L",
        help="smoothing parameter of the methods lidstone, jelinek-mercer and witten-bell",
    )
    add(
        "--alpha",
        type=float,
        metavar="A",
        help="prior parameter of the method dirichlet, greater than 1",
    )
    add(
        "--discount",
        type=float,
        nargs="+",
        metavar="D",
        help="the discount of the method absolute, or those of kneser-ney for counts 1, 2, ...",
    )
    add(
        "--cutoff",
        type=int,
        nargs="+",
        metavar="K",
        help="for each order, the highest count that is discounted by the methods katz, "
        "good-turing, held-out and deleted; the last K repeats",
    )
    add_seed_option(parser)
    add_corpus_options(parser)
    add_resource_options(parser)


def run_command(options: Namespace) -> None:
    # Page faults on newly allocated memory can take longer than the counting itself.
    memory.configure_allocator(memory.parse_size(options.memory))
    source = open_text_source(options, options.vocab, options.dev)
    dev = open_optional_source(options.dev)
    validate_model_output(options, *get_input_paths(source, dev), options.vocab)
    with open_cluster_client(options) as client:
        model = call_with_options(
            train,
            options,
            text=source,
            dev=dev,
            tokenizer=options.tokenizer or None,
            temp_dir=choose_temp_dir(options, options.output),
            client=client,
        )
        with closing(model):
            memory.release_memory()
            description = format_model(model)
            save_model(model, options)
            print_model_summary(model, options, description, source, dev)
