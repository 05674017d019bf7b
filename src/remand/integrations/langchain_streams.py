"""Keeping unjudged text from `stream` and `astream_events`, which listen as callbacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, patch_config, var_child_runnable_config


def without_listeners(config: RunnableConfig, *tags: str) -> RunnableConfig:
    """The config, without the callbacks that feed a caller's stream."""
    callbacks = CallbackManager.configure(config.get("callbacks"), inheritable_tags=list(tags))
    for handler in [handler for handler in callbacks.handlers if hasattr(handler, "tap_output_iter")]:
        callbacks.remove_handler(handler)
    return patch_config(config, callbacks=callbacks)


@contextlib.contextmanager
def hidden_from_streams() -> Iterator[None]:
    """No stream sees the models and the runnables that are called within this block."""
    token = var_child_runnable_config.set(without_listeners(ensure_config(), "nostream"))
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
