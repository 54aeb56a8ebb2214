"""What `resume` runs again, and with which inputs."""

from pathlib import Path

from tests.behaviour.reading import outputs, states
from tests.support import write


def test_resume_reruns_only_what_it_must(lab, jobcube):
    write("word.txt", "old")
    lab.pipeline("""
        params: {suffix: a}
        files: [word.txt]
        steps:
          first: {run: $LAB/note; echo kept >first.txt}
          sweep:
            for_each: [".", mended]
            run: $LAB/note; test -e $LAB/{{ item }}
          last:
            needs: [first, sweep]
            run: |
              $LAB/note
              echo "text=$(cat first.txt word.txt | xargs)" {{ params.suffix }} >>"$JOBCUBE_OUTPUTS"
    """)
    failed = lab.run(code=1)
    assert states(failed)["last"] == "upstream_failed"
    assert lab.take_notes() == ["first", "sweep[0]", "sweep[1]"]

    def resume(*args):
        run = jobcube.json("resume", "last", *args)
        assert (run["id"], run["state"]) == (failed["id"], "succeeded")
        return lab.take_notes(), outputs(run, "last")["text"]

    write("word.txt", "new")
    edited = Path("pipeline.yaml").read_text().replace("text=", "text=edited ")
    write("pipeline.yaml", edited)
    lab.release("mended")

    assert resume() == (["last", "sweep[1]"], "kept old a")
    assert resume() == ([], "kept old a")
    assert resume("-p", "suffix=b") == (["last"], "kept old b")
    assert resume("--from", "first") == (["first", "last"], "kept old b")
    assert resume("--refresh") == (["first", "last", "sweep[0]", "sweep[1]"], "edited kept new b")
