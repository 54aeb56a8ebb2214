"""What a later run takes from the cache."""

import pytest

from tests.behaviour.reading import outputs, reason
from tests.support import write


def test_a_hit_restores_copies(lab, jobcube):
    lab.pipeline("""
        steps:
          prepare:
            cache: {paths: [data/]}
            run: |
              $LAB/note
              mkdir data && echo declared >data/file && echo own >"$JOBCUBE_STEP_DIR/file"
              echo size=1 >>"$JOBCUBE_OUTPUTS"
            outputs: {size: integer}
          spoil:
            run: |
              echo "found=$(cat {{ steps.prepare.dir }}/file data/file | xargs)" >>"$JOBCUBE_OUTPUTS"
              echo spoilt >>data/file
    """)
    first = lab.run()
    jobcube("clean")
    later = [lab.run(), lab.run()]

    assert lab.notes() == ["prepare"]
    for run in later:
        assert (outputs(run, "prepare"), outputs(run, "spoil")) == ({"size": 1}, {"found": "own declared"})
        assert first["id"] in reason(run, "prepare")


@pytest.mark.parametrize("backend", [None], ids=["local"])  # No backend has a part in the key.
def test_a_change_to_anything_in_the_key_misses(lab):
    write("input.txt", "one")
    lab.pipeline("""
        params: {changing: a}
        files: [input.txt]
        steps:
          same: {cache: true, run: $LAB/note}
          after-same: {cache: true, needs: [same], run: $LAB/note}
          expired: {cache: {ttl: 0.001s}, run: $LAB/note}
          key: {cache: {key: "{{ params.changing }}"}, run: $LAB/note}
          env: {cache: true, env: {VALUE: "{{ params.changing }}"}, run: $LAB/note}
          image: {cache: true, image: "{{ params.changing }}:1", run: $LAB/note}
          argument: {cache: true, run: "$LAB/note; : {{ params.changing }}"}
          after-argument: {cache: true, needs: [argument], run: $LAB/note}
          uncached: {run: $LAB/note}
          after-uncached: {cache: true, needs: [uncached], run: $LAB/note}
    """)

    def hits(*args):
        return set(lab.run(*args)["steps"]) - set(lab.take_notes())

    assert hits() == set()
    assert hits("-p", "changing=b") == {"same", "after-same"}
    assert hits() == {"same", "after-same", "key", "env", "image", "argument", "after-argument"}
    assert hits("--no-cache") == set()
    write("input.txt", "two")
    assert hits() == set()
