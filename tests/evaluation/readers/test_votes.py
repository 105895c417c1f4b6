"""`rank` reads the usual layouts of votes identically, and rejects ambiguous ones."""

import json

import pytest
from fuzzing import fuzz_parser

import tallygram as tg

# Each vote has two systems and an outcome: 0 if the first won, 1 if the second won, 2 for a tie.
VOTES = [
    *[("red", "green", 0)] * 3,
    ("green", "red", 0),
    ("green", "blue", 0),
    ("blue", "green", 1),
    ("blue", "red", 2),
    ("blue", "red", 0),
]


def format_votes(header, outcome_values):
    """Return `VOTES` as CSV. An outcome's value may refer to the systems as {0} and {1}."""
    rows = [f"{a},{b},{outcome_values[outcome].format(a, b)}" for a, b, outcome in VOTES]
    return "\n".join([header, *rows, ""])


STANDARD_CSV = format_votes("left,right,winner", ["left", "right", "tie"])


@pytest.fixture
def expected_systems(write_file):
    systems = tg.rank(write_file("standard.csv", STANDARD_CSV)).systems
    assert {system.name: (system.wins, system.ties, system.losses) for system in systems} == {
        "red": (3, 1, 2),
        "green": (3, 0, 3),
        "blue": (1, 1, 2),
    }
    return systems


@pytest.mark.parametrize(
    ("header", "outcome_values", "options"),
    [
        ("model_a,model_b,winner", ["model_a", "model_b", "tie (bothbad)"], {}),
        ("model_b,model_a,winner", ["B", "A", "Draw"], {}),
        ("System 1,System 2,Preference", ["1", "2", "tie"], {}),
        ("a,b,choice", ["{0}", "{1}", "both"], {}),
        (
            "model_a,model_b,winner_model_a,winner_model_b,winner_tie",
            ["1,0,0", "0,1,0", "0,0,1"],
            {},
        ),
        ("left,right,label", ["1.0", "0", "0.5"], {"outcomes": (1, 0, 0.5)}),
        (
            "old,new,best",
            ["old", "new", "tie"],
            {"system_columns": ["old", "new"], "winner_column": "best"},
        ),
        (
            "",
            ["{0}", "{1}", "tie"],
            {"system_columns": [1, 2], "winner_column": 3, "header": False},
        ),
    ],
)
def test_layouts_give_the_same_ranking(
    write_file, expected_systems, header, outcome_values, options
):
    path = write_file("votes.txt", format_votes(header, outcome_values))
    assert tg.rank(path, **options).systems == expected_systems


def test_counts_filters_and_self_votes_are_accounted_for(write_file, expected_systems):
    rows = [
        f"{a},{b},{'ab'[outcome : outcome + 1] or 'tie'},{VOTES.count((a, b, outcome))},test"
        for a, b, outcome in dict.fromkeys(VOTES)
    ]
    rows += ["red,red,a,1,test", "red,pink,a,0,test", "red,blue,a,9,dev"]
    path = write_file("votes.csv", "\n".join(["a,b,winner,count,split", *rows]))
    result = tg.rank(path, where="split=test")
    assert (result.systems, result.votes, result.ties) == (expected_systems, 8, 1)
    assert (result.inputs[0].rows, list(result.inputs[0].skipped_rows.values())) == (6, [1, 1, 1])


def test_prompts_and_voters_are_groups_by_default():
    records = [
        {
            "question_id": index // 2,
            "judge": f"voter {index % 5}",
            "a": a,
            "b": b,
            "winner": "ab"[index % 3 == 0],
        }
        for index, (a, b, _) in enumerate(VOTES * 3)
    ]
    default, by_prompt, by_voter, independent = (
        tg.rank(records, groups=groups) for groups in (None, "question_id", "judge", False)
    )
    assert (default.groups, independent.groups) == ({"question_id": 12, "judge": 5}, {})
    for system, *alternatives in zip(
        default.systems, by_prompt.systems, by_voter.systems, strict=True
    ):
        assert system.interval[1] == max(other.interval[1] for other in alternatives)
    panel = tg.rank(records, where={"judge": ["voter 0", "voter 1"]})
    assert "judge" not in panel.groups
    assert "these voters only" in panel.note


def test_winner_that_is_both_a_name_and_a_side_requires_an_option():
    votes = {"model_a": ["A", "B", "B"], "model_b": ["B", "A", "A"], "winner": ["A", "A", "A"]}
    with pytest.raises(tg.TextError, match=r"row 2: 'A' may be a system's name or a side"):
        tg.rank(votes)
    assert tg.rank(votes, outcomes="names").systems[0].name == "A"
    assert tg.rank(votes, outcomes=["A", "B"]).systems[0].name == "B"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,winner\nx,y,1\ny,x,0\n", {}, "line 2: '1' is not a known outcome.*--outcomes"),
        ("a,b,winner\nx,y,x\nx,y,z\n", {}, "line 3: 'z' is not a known outcome"),
        ("a,b,winner\nx,y,x\nx,y,\n", {}, "line 3: '' is not a known outcome"),
        ("a,b,winner\nx,,x\n", {}, "line 2: a system's name is empty"),
        ("a,b,winner\nx,y,a\nX,y,a\n", {}, "line 3: 'X' is written 'x' elsewhere"),
        ("a,b,winner,prompt\nx,y,a,1\nx,y,b,\n", {}, "line 3: the group in 'prompt' is empty"),
        ("a,b,winner\nx,x,a\n", {}, "no vote compares two different systems"),
        ("a,b,winner,count\nx,y,a,0.5\n", {}, "'0.5' is not a number of votes"),
        ("p,q,winner\nx,y,x\n", {}, "Pass --system-column for each"),
        ("a,b,vote,label\nx,y,x,y\n", {}, "--winner-column"),
        ("x,y,x\ny,x,x\n", {}, "--no-header"),
        ("winner,loser,tie\nx,y,1\n", {}, "cannot also mark ties"),
        (STANDARD_CSV, {"groups": "voter"}, "no column 'voter'"),
        (STANDARD_CSV, {"where": "split=dev"}, "no column 'split'"),
        (STANDARD_CSV, {"outcomes": "1"}, "outcomes must be"),
        (STANDARD_CSV, {"system_columns": "left"}, "--system-column twice"),
        ("a,b,winner,day\nx,y,a,1\nx,y,b,1\n", {"groups": "day"}, "all votes have the same 'day'"),
        (
            "winner,loser\n" + "".join(f"s{i},s\n" for i in range(1000)),
            {},
            "limit is 1,000 systems",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_votes_are_rejected(write_file, content, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.rank(write_file("votes.csv", content), **options)


def test_command_prints_every_format(cli, write_file, tmp_path):
    content = STANDARD_CSV.replace("red", "<b>&_1")
    result = json.loads(cli("rank", "-", "--json", "--no-groups", stdin=content.encode()).stdout)
    assert result["systems"] == tg.rank(path := write_file("v.csv", content)).to_dict()["systems"]
    assert r"\textless{}b\textgreater{}\&\_1" in cli("rank", path, "--latex").stdout
    assert "rank interval" in cli("rank", path, "--report", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<svg" in page, "<b>&" in page) == (True, False)
    assert "also an input" in cli("rank", path, "--report", path).messages[0]


@pytest.mark.fuzz
def test_mutated_votes_are_ranked_or_rejected(write_file):
    def rank_votes(data):
        for system in tg.rank(write_file("votes", data[:1500])).systems:
            assert system.interval[0] <= system.strength <= system.interval[1]

    json_lines = '{"winner": "a", "loser": "b", "id": 1}\n{"winner": "b", "loser": "c", "id": 2}\n'
    grouped_csv = "a;b;winner;prompt;count\nx;y;x;1;2\ny;z;tie;1;1\nz;x;z;2;3\ny;x;x;2;1\n"
    fuzz_parser(rank_votes, [STANDARD_CSV, json_lines, grouped_csv])


def test_default_groups_merge_prompts_that_differ_only_in_case():
    votes = {"winner": list("abab"), "loser": list("baba"), "prompt": ["Hi", "hi.", "Why", "How"]}
    assert tg.rank(votes).groups == {"prompt": 3}
    with pytest.raises(tg.TextError, match="group-spelling"):
        tg.rank(votes, groups="prompt")
