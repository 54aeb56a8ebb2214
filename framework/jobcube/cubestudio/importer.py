"""Read every file, convert all that they hold, and only then write."""

from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from jobcube.cubestudio.fields import slug
from jobcube.cubestudio.library import Library
from jobcube.cubestudio.output import Imported
from jobcube.cubestudio.pipelines import convert_pipeline
from jobcube.cubestudio.records import BareArguments, Entry, PipelineEntry, Registration, read_entries
from jobcube.cubestudio.registrations import convert_bare_arguments, convert_registration
from jobcube.documents import Decoder, parse, read_bytes
from jobcube.errors import Conflict, InvalidInput, JobcubeError, Problem


def import_files(files: Iterable[Path], out: Path, force: bool = False) -> list[Imported]:
    """Without `force`, a file in `out` that would change stops the whole import."""
    entries = _read(files)
    templates: dict[str, Imported] = {}
    for file, _, entry in entries:
        if isinstance(entry, Registration):
            template = convert_registration(entry)
        elif isinstance(entry, BareArguments):
            name = file.absolute().parent.name if file.stem in ("schema", "args") else file.stem
            template = convert_bare_arguments(name, entry.groups)
        else:
            continue
        if templates.get(template.name, template) != template:
            template.notes.append("an earlier, different template of this name is left out")
        templates[template.name] = template
    imported = list(templates.values())
    library = Library(out, imported)
    taken: set[str] = set()
    for file, key, entry in entries:
        if isinstance(entry, PipelineEntry):
            name = _file_name(slug(entry.pipeline.name), slug(key or file.stem), taken)
            taken.add(name)
            imported += convert_pipeline(entry, name, library)
    _write(imported, out, force)
    return imported


def _read(files: Iterable[Path]) -> list[tuple[Path, str | None, Entry]]:
    problems: list[Problem] = []
    entries = []
    for file in chain.from_iterable(map(_json_files, files)):
        try:
            document = parse(read_bytes(file), str(file), problems)
            if document.line is None or document == []:
                raise InvalidInput(Problem("holds nothing to import", str(file)))
        except InvalidInput as error:
            problems += error.problems
            continue
        entries += [(file, key, entry) for key, entry in read_entries(document, Decoder(str(file), problems))]
    if problems:
        raise InvalidInput(*problems)
    return entries


def _json_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(path.glob("*.json")):
        return found
    raise InvalidInput(Problem("has no .json file directly in it", str(path)))


def _file_name(name: str, source: str, taken: set[str]) -> str:
    """The pipeline's name, unless its file or key tells variants apart: `ml-example` beside `ml`."""
    first = source if name in source else name
    choices = chain([first], (f"{first}-{number}" for number in count(2)))
    return next(choice for choice in choices if choice not in taken)


def _write(imported: list[Imported], out: Path, force: bool) -> None:
    files = {out / path: text.encode() for item in imported for path, text in item.files.items()}
    try:
        changed = [path for path, data in files.items() if path.exists() and path.read_bytes() != data]
        if changed and not force:
            raise Conflict(
                *(Problem("exists and differs; --force replaces it", str(path)) for path in changed)
            )
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise JobcubeError(f"cannot write {error.filename or out}: {error.strerror}") from error
