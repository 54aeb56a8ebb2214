import jsonschema
import yaml

from jobcube.pipelines.editors import pipeline_schema
from tests.support import REPO, write

PIPELINE = """\
name: demo
params: {n: 2, who: }
steps:
  first: {run: "echo {{ params.who }}", retries: "{{ params.n }}", cache: {ttl: 1d}}
  'say "end"': {run: x, needs: first, for_each: [1, 2], resources: {gpu: 1(V100)}}
  gate: {run: x, when: "{{ steps.first.state == 'succeeded' }}"}
finally:
  tidy: {run: x}
"""


def test_validate(jobcube):
    write("p.yaml", PIPELINE)
    sound = jobcube("validate", "p.yaml")
    assert sound.stdout == "p.yaml is valid: 4 steps\n"
    assert "p.yaml:2: warning: param 'who' has no default" in sound.stderr
    refused = jobcube("validate", "p.yaml", "-p", "n=-1", "-p", "who=me", "--json", code=2)
    message = "retries: must be at least 0, not -1"
    assert refused.json["valid"] is False
    assert refused.json["problems"] == [
        {"message": message, "file": "p.yaml", "line": 4, "step": "first", "warning": False}
    ]
    assert "none.yaml: cannot be read" in jobcube("validate", "none.yaml", code=2).stderr
    assert "template run notebook" in jobcube("validate", write("a.ipynb", "{}"), code=2).stderr


def test_graph(jobcube):
    write("p.yaml", PIPELINE)
    assert jobcube("graph", "p.yaml").stdout.splitlines() == [
        "demo",
        "├─ stage 1",
        "│  └─ first",
        "├─ stage 2",
        '│  ├─ say "end"  (for each)  ← first',
        "│  └─ gate  (conditional)  ← first",
        "└─ finally",
        "   └─ tidy",
    ]
    assert jobcube("graph", "p.yaml", "--format", "mermaid").stdout.splitlines() == [
        "flowchart TD",
        '  s0["first"]',
        '  s1[["say #34;end#34;<br>for each"]]',
        '  s2["gate<br>conditional"]',
        "  subgraph finally",
        '    s3["tidy"]',
        "  end",
        "  s0 --> s1",
        "  s0 -.-> s2",
    ]
    assert jobcube.json("graph", "p.yaml")["steps"]["gate"]["needs"] == ["first"]


def test_the_schema_accepts_sound_pipelines_and_finds_mistakes():
    validator = jsonschema.Draft202012Validator(pipeline_schema())
    validator.check_schema(validator.schema)
    for text in (
        PIPELINE,
        *(
            path.read_text()
            for path in (REPO / "pipelines").glob("**/*.yaml")
            if "steps:" in path.read_text()
        ),
    ):
        validator.validate(yaml.safe_load(text))
    for step in ({"retires": 1}, {"retries": "many"}, {"resources": {"gpus": 1}}):
        assert not validator.is_valid({"steps": {"a": step}})
