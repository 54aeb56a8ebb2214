"""The forms that carry a pipeline, a template's arguments or a notebook, with their files."""

import io
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Form, UploadFile
from pydantic import BaseModel, ConfigDict, Field

from jobcube import documents
from jobcube.backend_names import BackendName
from jobcube.errors import InvalidInput, Problem
from jobcube.server.carrier import Carrier
from jobcube.server.uploads import Upload
from jobcube.templates.jinja import as_literal

UPLOAD = Form(media_type="multipart/form-data")
Parallelism = Annotated[int | None, Field(ge=1, le=1_000_000)]
JsonText = Annotated[str, Field(description="A JSON object.", examples=["{}"])]


class Files(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pipeline: UploadFile | str | None = Field(None, description="YAML or JSON.")
    files: list[UploadFile] = Field([], description="Each part's filename is its path in the workspace.")
    archive: UploadFile | None = Field(None, description="A tar of files, and of templates in job-template/.")
    params: JsonText = "{}"

    def write_pipeline(self, upload: Upload) -> None:
        if isinstance(self.pipeline, str):
            upload.set_pipeline("pipeline.yaml", io.BytesIO(self.pipeline.encode()))
        elif self.pipeline:
            upload.set_pipeline(self.pipeline.filename or "", self.pipeline.file)
        else:
            raise InvalidInput("the form has no `pipeline`")


class ScheduleForm(Files):
    name: str | None = Field(None, description="Default: the pipeline's.", max_length=200)
    backend: BackendName | None = None


class ResumeForm(Files):
    """With a `pipeline`, the run takes it and its files in place of those that were submitted."""

    rerun: list[str] = []
    keep: list[str] = []
    parallelism: Parallelism = None
    cache: bool = True


class RunForm(Files):
    """Give one of `pipeline`, `template` and `notebook`. The fields from `name` on are for the last two."""

    backend: BackendName | None = None
    parallelism: Parallelism = None
    cache: bool = True
    gpus: bool = Field(True, description="False runs steps without the GPUs that they ask for.")
    template: str | None = Field(None, examples=["shell"])
    args: JsonText = "{}"
    notebook: UploadFile | None = None
    parameters: JsonText = "{}"
    name: str | None = Field(None, max_length=200)
    gpuRequired: bool | None = None
    gpuType: str | None = None
    gpuCount: int | None = Field(None, ge=1, le=1024)
    cpu: str | None = None
    memory: str | None = None
    image: str | None = None
    install: bool | None = None
    timeout: str | None = None
    retries: int | None = Field(None, ge=0, le=1000)

    def write_pipeline(self, upload: Upload) -> None:
        if sum(map(bool, (self.pipeline, self.template, self.notebook))) != 1:
            raise InvalidInput("give exactly one of `pipeline`, `template` and `notebook`")
        step = {key: getattr(self, key) for key in ("image", "install", "timeout", "retries")}
        step["resources"] = _given({"cpu": self.cpu, "memory": self.memory, "gpu": self._gpu()})
        step["args"] = json_object(self.args, "args")
        if parameters := json_object(self.parameters, "parameters"):
            step["args"]["parameters"] = parameters
        if self.pipeline:
            if _given(step) or self.name:
                raise InvalidInput("a pipeline gives its own name, arguments, sizes and GPUs; leave them out")
            return super().write_pipeline(upload)
        name = template = self.template or "notebook"
        if self.notebook:
            step["args"]["notebook"] = file = Path(self.notebook.filename or "notebook.ipynb").name
            upload.add_file(file, self.notebook.file)
            name = Path(file).stem
        step = as_literal(_given(step) | {"template": template})
        steps = {re.sub(r"[^\w-]", "-", template): step}
        source = {"name": self.name or name, "files": ["."], "steps": steps}
        upload.set_pipeline("submission", io.BytesIO(json.dumps(source, indent=1).encode()))

    def _gpu(self) -> Any:
        """A form's drop-down holds a type even while its box is not ticked."""
        if self.gpuRequired is False:
            return None if self.pipeline else "0"
        if not (self.gpuRequired or self.gpuType or self.gpuCount):
            return None
        return _given({"count": self.gpuCount or 1, "types": self.gpuType and [self.gpuType]})


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", {})}


def json_object(text: str, field: str) -> dict[str, Any]:
    value = documents.to_data(documents.parse(text.encode(), field))
    if not isinstance(value, dict):
        raise InvalidInput(Problem("expected a JSON object", field))
    return value


@contextmanager
def received(form: Files, server: Carrier) -> Iterator[Upload]:
    root = Path(tempfile.mkdtemp(dir=server.folder.scratch))
    try:
        upload = Upload(root, server.settings.max_upload)
        if form.archive:
            upload.add_archive(form.archive.file)
        for file in form.files:
            if file.filename or file.size:  # A browser sends an empty part when nothing was chosen.
                upload.add_file(file.filename or "", file.file)
        form.write_pipeline(upload)
        yield upload
    finally:
        shutil.rmtree(root, ignore_errors=True)
