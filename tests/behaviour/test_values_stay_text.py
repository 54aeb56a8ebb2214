"""Any text passes through a param into a shell command, and arrives unchanged."""

import yaml
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

SYNTAX = [
    *"'\"`\\$;&|<>*?[]{}()#~!%= \t\n\r",
    *("$(touch $LAB/ran)", "`touch $LAB/ran`", "; touch $LAB/ran #", "'; touch $LAB/ran; '"),
    *("$HOME", "${LAB}", "$(LAB)", "$$", "$$(LAB)", "{{ 7 * 7 }}", "{{ params.p0 }}", "{% if %}", "{# #}"),
    *("-n", "\\n", "null", "no", "010", "1e-3", "训练", "$训练"),
]
# No process can be given a NUL.
plain = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
texts = st.lists(st.sampled_from(SYNTAX) | plain, max_size=8).map("".join)

# Where the expression stands, and what is around the value when it arrives.
PLACES = {
    "{{ X }}": "%s",
    "'{{ X }}'": "%s",
    '"{{ X }}"': "%s",
    "a{{ X }}z": "a%sz",
    "'a \" {{ X }} z'": 'a " %s z',
    '"a \' {{ X }} z"': "a ' %s z",
    "\"$(printf '%s.' {{ X }})\"": "%s.",
}


def test_text_arrives_unchanged_bare_or_quoted(lab):
    received = lab.folder / "received"

    # A run costs far more than a value, so each example is a batch of them.
    @settings(
        max_examples=3 if lab.namespace else 15,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(texts, min_size=25, max_size=25))
    @example(["", "".join(SYNTAX), *SYNTAX])
    def check(values):
        names = [f"p{number}" for number in range(len(values))]
        words = [place.replace("X", f"params.{name}") for name in names for place in PLACES]
        step = {"run": f"printf '%s\\0' {' '.join(words)} >$LAB/received"}
        lab.pipeline(yaml.safe_dump({"params": dict.fromkeys(names, "text"), "steps": {"echo": step}}))
        received.unlink(missing_ok=True)

        lab.run(*(f"--param={name}={value}" for name, value in zip(names, values, strict=True)))

        expected = [around % value for value in values for around in PLACES.values()]
        assert received.read_bytes().decode().split("\0") == [*expected, ""]
        assert not (lab.folder / "ran").exists()

    check()
