"""Loading a model from the hub or a folder: once per process, in the precision that suits the machine."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from remand.errors import ConfigError
from remand.runtime.process import PerProcess
from remand.values import items

logger = logging.getLogger("remand")

CHAT = "ibm-granite/granite-3.3-2b-instruct"
EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

REVISIONS = {
    CHAT: "707f574c62054322f6b5b04b6d075f0a8f05e0f0",
    EMBEDDER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}

_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model", "README.md"],
    "ignore_patterns": ["*/*"],
}
_ESSENTIAL = ("*.safetensors", "config.json", "tokenizer_config.json")


class Weights(NamedTuple):
    tokenizer: Any
    network: Any
    languages: frozenset[str]  # that its model card names
    is_classifier: bool = False


_loaded: dict[str, Weights] = {}
_loading = PerProcess(threading.Lock)


def load(name: str) -> Weights:
    """Only safetensors are read, and no code that comes with a model is run."""
    if name not in _loaded:
        with _loading.value, _as_config_error(name):
            if name not in _loaded:
                download([name])
                # A thread that ran torch before a fork hangs in it afterwards; a new one is safe.
                with ThreadPoolExecutor(1) as fresh:
                    _loaded[name] = fresh.submit(_read, name).result()
    return _loaded[name]


def load_chat(name: str) -> Weights:
    weights = load(name)
    if not weights.network.can_generate():
        raise ConfigError(f"can't load the model {name!r}: it is not a chat model")
    return weights


def download(names: Sequence[str]) -> None:
    """Fetch the models that are not on disk yet, after saying how large they are."""
    from huggingface_hub import snapshot_download

    sizes = {}
    for name in names:
        with _as_config_error(name):
            if name not in _loaded and _folder(name) is None:
                files = snapshot_download(name, revision=REVISIONS.get(name), dry_run=True, **_FILES)
                sizes[name] = sum(file.file_size or 0 for file in files if file.will_download)
    if total := sum(sizes.values()):
        logger.warning(
            "Downloading %s MB of models, once (%s). To use a hosted judge instead, pass --judge or "
            "judge= a name such as bedrock:MODEL, openai:MODEL or anthropic:MODEL.",
            f"{math.ceil(total / 1e6):,}",
            ", ".join(sizes),
        )
    for name in sizes:
        with _as_config_error(name):
            snapshot_download(name, revision=REVISIONS.get(name), **_FILES)


@contextlib.contextmanager
def _as_config_error(name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # the hub and each file format have their own kinds
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ConfigError(f"can't load the model {name!r}: {cause}") from error


def _folder(name: str) -> Path | None:
    """Where the model lies, or None if it is not downloaded, or only in part."""
    from huggingface_hub import snapshot_download

    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.is_absolute() or name.startswith("."):
        raise FileNotFoundError("there is no such folder")
    try:
        folder = Path(snapshot_download(name, revision=REVISIONS.get(name), local_files_only=True, **_FILES))
    except FileNotFoundError:
        return None
    # Another program, such as `remand learn`, may have fetched only the files that it needs.
    has_vocabulary = any(any(folder.glob(file)) for file in ("tokenizer.json", "vocab.*", "*.model"))
    return folder if has_vocabulary and all(any(folder.glob(file)) for file in _ESSENTIAL) else None


def _read(name: str) -> Weights:
    import transformers

    from remand.embedded.layers import can_quantize, gpu_for, place, quantize

    folder = _folder(name)
    if folder is None:
        raise FileNotFoundError("it lacks safetensors weights, a configuration or a tokenizer")
    options = {"trust_remote_code": False}
    with _quiet():
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        is_classifier = any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())
        model_class: Any = transformers.AutoModelForCausalLM
        if is_classifier:
            model_class = transformers.AutoModelForSequenceClassification
        elif name == EMBEDDER:
            model_class = transformers.AutoModel
        elif config.is_encoder_decoder:
            model_class = transformers.AutoModelForSeq2SeqLM
        # Packing copies the weights out of the mapped file, so it is only for a model known to be small.
        pack = name == EMBEDDER
        network, report = model_class.from_pretrained(
            folder,
            dtype="auto" if pack else "bfloat16",
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    if report["missing_keys"] or len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise ValueError("it is not a whole chat model or classifier with its tokenizer")
    gpu = gpu_for(network)
    if name == CHAT and not gpu and can_quantize():  # 8 bits were measured to be enough for this model only
        network = quantize(network, functools.partial(_read_tensor, folder))
    else:
        network = place(network, gpu, pack=pack)
    return Weights(tokenizer, network, _languages(folder), is_classifier)


def _read_tensor(folder: Path, key: str) -> Any:
    """The file is opened for each tensor, since a mapped file's pages count as memory while it is open."""
    from safetensors import safe_open

    files = json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"]
    with safe_open(folder / files[key], "pt") as file:
        return file.get_tensor(key)


def _languages(folder: Path) -> frozenset[str]:
    from huggingface_hub import metadata_load

    card = folder / "README.md"
    named = (metadata_load(card) or {}).get("language") if card.exists() else None
    return frozenset({"en", *map(str, items(named))})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Without the progress bars and advice that transformers prints while it loads."""
    from transformers.utils import logging as output

    level = output.get_verbosity()
    output.set_verbosity(logging.ERROR)
    hook = output.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        output.set_verbosity(level)
        output.set_tqdm_hook(hook)
