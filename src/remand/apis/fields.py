"""The fields that are known to hold no content. Every other text in a request or a reply is read."""

from __future__ import annotations

import re

from remand.messages import AsideKind

# Ids, kinds and names of models.
_LABELS = frozenset(
    (
        *("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "item_id", "file_id", "sessionId"),
        *("previous_response_id", "conversation", "modelId", "model", "system_fingerprint", "provider_name"),
        *("type", "kind", "part_kind", "object", "role", "status", "index", "format", "phase"),
        *("media_type", "mime_type", "mimeType", "stop_reason", "stopReason", "finish_reason"),
    )
)
# Signatures and encrypted reasoning, which only the vendor can read, and keys that are meant for it.
_SEALED = frozenset(
    (
        *("signature", "thought_signature", "thoughtSignature", "reasoningSignature", "fingerprint"),
        *("encrypted_content", "encrypted_index", "encrypted_stdout", "redactedContent", "obfuscation"),
        "authorization_token",
    )
)
FILE_KEYS = ("data", "bytes", "base64", "blob", "file_data")

# A request's labels for the vendor's own records. No model is shown them.
REQUEST_LABELS = (
    *("metadata", "client_metadata", "requestMetadata"),
    *("user", "safety_identifier", "prompt_cache_key"),
)
# What goes with an answer and is not its words: sources, probabilities and the service's own account.
DETAIL_KEYS = ("citations", "annotations", "logprobs", "trace", "traces", "ResponseMetadata")

_BASE64 = re.compile(r"[\d+/=_-]*[A-Za-z][\w+/=-]*", re.ASCII)


def is_label(text: str) -> bool:
    """Whether a text is one word, as an id, an address or a setting's value is."""
    return text.isascii() and " " not in text and "\n" not in text


def is_base64(text: str) -> bool:
    return bool(_BASE64.fullmatch(text))


def holds_no_content(key: object, text: str) -> bool:
    """A known name is not enough, since a tool's own data may have prose under `status` or `signature`."""
    if key in _LABELS or key in _SEALED:
        return is_label(text)
    return key in FILE_KEYS and is_base64(text)


def kind_of_unknown(text: str) -> AsideKind:
    """Only rules read a single word, such as a server's name, so that no judge is paid for it."""
    return "detail" if is_label(text) else "unknown"
