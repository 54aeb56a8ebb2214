"""What a later run takes from the cache."""

from tests.behaviour.reading import outputs, reason
from tests.support import write


def test_a_hit_restores_copies_and_a_change_misses(lab, jobcube):
    write("input.txt", "one")
    lab.pipeline("""
        params: {size: 1}
        files: [input.txt]
        steps:
          prepare:
            cache: {paths: [data/]}
            run: |
              $LAB/note
              mkdir data && cp input.txt data/copy && echo own >"$JOBCUBE_STEP_DIR/file"
              echo size={{ params.size }} >>"$JOBCUBE_OUTPUTS"
            outputs: {size: integer}
          spoil:
            run: |
              echo "found=$(cat {{ steps.prepare.dir }}/file data/copy | xargs)" >>"$JOBCUBE_OUTPUTS"
              echo spoilt >>data/copy
    """)

    def run(*args):
        done = lab.run(*args)
        return lab.take_notes(), outputs(done, "prepare")["size"], outputs(done, "spoil")["found"]

    assert run() == (["prepare"], 1, "own one")
    jobcube("clean")
    assert run() == ([], 1, "own one")
    assert "cached" in reason(jobcube.json("status", "last"), "prepare")
    assert run() == ([], 1, "own one")
    assert run("--no-cache") == (["prepare"], 1, "own one")
    assert run("-p", "size=2") == (["prepare"], 2, "own one")
    write("input.txt", "two")
    assert run() == (["prepare"], 1, "own two")


def test_what_else_the_key_covers(lab):
    lab.pipeline("""
        params: {changing: a}
        steps:
          same: {cache: true, run: $LAB/note}
          after-same: {cache: true, needs: [same], run: $LAB/note}
          expired: {cache: {ttl: 0.001s}, run: $LAB/note}
          keyed: {cache: {key: "{{ params.changing }}"}, run: $LAB/note}
          env: {cache: true, env: {VALUE: "{{ params.changing }}"}, run: $LAB/note}
          uncached: {run: $LAB/note}
          after-uncached: {cache: true, needs: [uncached], run: $LAB/note}
    """)
    lab.run()
    everything = set(lab.take_notes())
    lab.run("-p", "changing=b")

    assert everything - set(lab.take_notes()) == {"same", "after-same"}
