"""`combine`: one prior from several that were each trained for some of the levels."""

from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.seeds import forked
from impasto.core.settings import Tree, validate
from impasto.models.prior.model import Prior
from impasto.nn.text_encoder import same_vectors
from impasto.storage.model_folder import find_model, load_model, save_model
from impasto.storage.outputs import PathLike, require_free


def combine(*priors: PathLike, out: PathLike, trust_code: bool = False) -> Path:
    """Write a model folder with each level from the last of `priors` that has trained it.

    The defaults for sampling are those of the first.
    """
    folder = Path(out).expanduser()
    require_free(folder, "Choose a new --out.")
    if not priors:
        raise UserError("No prior is given. Name the runs that hold the levels.")
    pieces = [(str(path), _load(path, trust_code)) for path in priors]
    (first_name, first), *others = pieces
    for name, piece in others:
        if piece.tokenizer.identity() != first.tokenizer.identity():
            raise UserError(
                f"{first_name} and {name} were trained on different tokenizers, so they cannot be "
                "combined. Train every level with the same tokenizer=MODEL."
            )
        if _form(piece) != _form(first) or not same_vectors(piece.spec.text, first.spec.text):
            raise UserError(
                f"{first_name} and {name} differ in their image size, classes, text encoder or "
                "model.conditioner, so they cannot be combined. Train every level on the same data."
            )

    chosen: list[Prior] = []
    for level in range(len(first.levels)):
        trained = [(name, piece) for name, piece in pieces if level not in piece.untrained()]
        if not trained:
            raise UserError(f"None of these has trained level {level}. Add a prior that has.")
        name, piece = trained[-1]
        notice(f"Level {level} is from {name}.")
        chosen.append(piece)
    tables = (piece.config.of_level(n).model_dump(mode="json") for n, piece in enumerate(chosen))
    config = first.config.model_dump(mode="json")
    config["levels"] = {str(n): _differences(table, config) for n, table in enumerate(tables)}
    with forked():
        whole = Prior(validate(Prior.Config, config), first.spec)
    whole.tokenizer, whole.prompts = first.tokenizer, first.prompts
    whole.leftovers = first.leftovers
    for level, piece in enumerate(chosen):
        whole.levels[level] = piece.levels[level]
    save_model(whole, folder, step=0)
    return folder


def _differences(level: Tree, shared: Tree) -> Tree:
    """Where a level differs from the shared settings. Later changes to the rest then reach it."""
    changes = {}
    for section, table in level.items():
        usual = shared[section] if table.get("type") == shared[section].get("type") else {}
        changes[section] = {k: v for k, v in table.items() if (k, v) not in usual.items()}
    return {section: table for section, table in changes.items() if table}


def _load(path: PathLike, trust_code: bool) -> Prior:
    model = load_model(find_model(path), trust_code=trust_code)
    if not isinstance(model, Prior):
        raise UserError(f"{path} is a {type(model).__name__} model. Name priors only.")
    return model


def _form(prior: Prior) -> object:
    """What all levels of one prior must share, besides the tokenizer and the text encoder."""
    spec, settings = prior.spec, prior.config.conditioner
    return spec.shape, spec.classes, settings and (settings.width, settings.dropout > 0)
