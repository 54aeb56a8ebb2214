"""Values reach real shells as exactly their text."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.pipelines.helpers import mistakes, task_of
from tests.support import program

V = "{{ params.v }}"
HOSTILE = "a  b * $(touch made) `touch made` '\" \\ $HOME {{ 7*7 }} ;\n#x"
SHELLS = [["dash"], ["bash"], ["busybox", "sh"]]


def pipeline(command):
    return {"params": {"v": ""}, "steps": {"a": {"run": command}}}


def output(shell, command, value):
    task = task_of(pipeline(command), params={"v": value})
    argv = [program(shell[0]), *shell[1:], "-ec", task.args["command"]]
    printed = subprocess.run(argv, env=task.env | {"SET": "set"}, capture_output=True, check=True).stdout
    assert not Path("made").exists()
    return printed.decode()


# Each word is its source and the parts of its text, in which None is the value.
def joined(parts, opening="", closing=""):
    return opening + "".join(source for source, _ in parts) + closing, [p for _, text in parts for p in text]


def several(part, opening="", closing=""):
    return st.lists(part, max_size=4).map(lambda parts: joined(parts, opening, closing))


def literal(alphabet):
    return st.text(alphabet, min_size=1, max_size=3).map(lambda text: (text, [text]))


def escaped(characters):
    return st.sampled_from(characters).map(lambda character: (f"\\{character}", [character]))


value = st.just((V, [None]))
single = several(value | literal('a "$`\\#()<\n'), "'", "'")
BEFORE = [
    "",
    "# it's a \"comment` $((\n",
    ": a#'b)' \\' \\) \"\\\"'\"; ",
    "case x in y) ;; x) : esac ;; esac; ",
    "if true; then case x in (x) : ;; esac; fi; ",
    "( : ')' ); ",
    ': $((1 << (2))) ${#SET} $# `echo "\'"`; ',
    ": <<E <<-'F'\n\"\nE\n\t'\n\tF\n",
    f"# {V}\n",
]


@st.composite
def substitution(draw):
    source, text = draw(word)
    return f"$( {draw(st.sampled_from(BEFORE))}printf %s. .{source})", [".", *text, "."]


fallback = several(value | literal("ab"), "${UNSET:-", "}")
double = several(value | literal("a '#()<;\n") | escaped('"$`\\') | fallback | substitution(), '"', '"')
word = several(value | literal("a#=") | escaped(" '\"$()") | single | double | fallback)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(BEFORE),
    word,
    st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.just(HOSTILE),
)
@example("", (f"{V}'{V}'\"{V}\"", [None] * 3), HOSTILE)
def test_any_text_in_any_quoting_arrives_unchanged(before, word, text):
    source, parts = word
    expected = "".join(text if part is None else part for part in parts)
    for shell in SHELLS:
        assert output(shell, f"{before}printf '<%s>' .{source}", text) == f"<.{expected}>"


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[0])
def test_awkward_places(shell):
    cases = {
        f'"C:\\{V}"': f"C:\\{HOSTILE}",
        f"\\{V}": HOSTILE,
        f'"${V}"': f"${HOSTILE}",
        f"${V}": f"${HOSTILE}",
        f"$SET{V}x": f"set{HOSTILE}x",
        f"{V}#'{V}'": f"{HOSTILE}#{HOSTILE}",
        f'"${{SET:+{V}}}"': HOSTILE,
        "'{{ '{{' }}.Id}}'": "{{.Id}}",
    } | {f'"$( {before}printf %s {V})"': HOSTILE for before in BEFORE}
    printed = output(shell, "printf '<%s>' " + " ".join(cases), HOSTILE)
    assert printed == "".join(f"<{text}>" for text in cases.values())
    assert output(shell, f'printf %s "${{SET##{V}}}"', "*") == "set"
    assert output(shell, f"printf '<%s>' {V} end", "") == "<><end>"


def test_bash_arrays_and_here_strings_are_left_alone():
    assert output(["bash"], f"A=(a {V}); read -r B <<< {V}; echo ${{#A[@]}} $B", "x y") == "2 x y\n"


def test_a_whole_command_that_is_an_expression_is_one_word():
    with pytest.raises(subprocess.CalledProcessError) as failed:
        output(["dash"], V, "echo > made")
    assert failed.value.returncode == 127
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("command", "place"),
    [
        (f"cat <<EOF\n{V}\nEOF", "a here-document"),
        (f"cat <<'EOF' | wc\nEOF \n{V}\nEOF", "a here-document"),
        (f"cat <<A <<B\nA\n{V}\nB", "a here-document"),
        (f"cat <<{V}\nx", "a here-document"),
        (f"x=$(cat <<-E\n\t{V}\n\tE\n)", "a here-document"),
        (f"echo `echo {V}`", "backticks"),
        (f"echo \"`echo '{V}'`\"", "backticks"),
        (f"echo $(( (1) + {V} ))", "$(( ))"),
        (f'echo "$(( $(echo {V}) ))"', "$(( ))"),
        (f"(( {V} > 1 ))", "(( ))"),
        (f"echo $[{V}]", "$[ ]"),
        (f"echo ${{A[{V}]}}", "${...}"),
        (f"echo ${{A:{V}}}", "${...}"),
        (f"echo $'{V}'", "$'...'"),
    ],
)
def test_places_where_text_would_not_stay_text_are_refused(command, place):
    (message,) = mistakes(pipeline(command))
    assert "an expression cannot stand inside" in message
    assert place in message


@pytest.mark.parametrize(
    ("text", "cause"), [("a\0b", "NUL"), ("é" * 61_441, "120 KiB; write it to a file")], ids=["nul", "long"]
)
def test_values_that_no_process_can_be_given_are_refused(text, cause):
    (message,) = mistakes(pipeline(f"echo {V}"), {"v": text})
    assert cause in message


def test_the_largest_value_arrives():
    assert output(["dash"], f"printf %s {V}", "x" * 120 * 1024) == "x" * 120 * 1024
