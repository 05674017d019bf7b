"""The grammar of a policy file. It validates a file, gives the JSON Schema, and saves."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    PositiveFloat,
    RootModel,
    Tag,
    ValidationError,
)

from remand.checks.base import valid_threshold
from remand.errors import ConfigError
from remand.flow.checker import valid_timeout
from remand.policy.document import TOO_DEEP, Document, Location, key_in
from remand.policy.entries import ActionSpec, CheckSpec, PolicyPath, Score
from remand.policy.spelling import (
    AsList,
    Spec,
    Unchecked,
    WrongKey,
    expecting,
    of_type,
    one_or_more,
    with_proper_keys,
)

VERSION = 1

_NAMED_JUDGE = Annotated[
    str,
    Field(
        pattern="^(local(:.+)?|(bedrock|openai|anthropic|apprentice):.+)$",
        examples=["local", "bedrock:us.amazon.nova-lite-v1:0"],
    ),
]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "default"]


class HostedJudgeSpec(Spec):
    """A hosted model, with more settings than its name can hold."""

    key_noun = "judge setting"

    name: Annotated[str, expecting(str, "the judge's `name`", _NAMED_JUDGE)]
    max_tokens: Unchecked[int | None] = None
    temperature: Unchecked[float | None] = None
    reasoning_effort: Unchecked[_Effort | None] = None
    region: Unchecked[str | None] = None
    profile: Unchecked[str | None] = None
    base_url: Unchecked[str | None] = None
    price: Unchecked[list[float] | None] = None

    @classmethod
    def long_form(cls, written: Any) -> dict[str, Any]:
        # An unknown key may be a misspelt `cascade` or `panel`.
        with_proper_keys(written, [*cls.keys(), "cascade", "panel"], cls.key_noun)
        return {"name": None} | super().long_form(written)


class CascadeSpec(Spec):
    """Judges that are asked in order, until one is sure."""

    key_noun = "cascade setting"

    cascade: Annotated[list[JudgeSpec], AsList]
    band: Unchecked[Score] = 0


class PanelSpec(Spec):
    """Judges that are all asked."""

    key_noun = "panel setting"

    panel: Annotated[list[JudgeSpec], AsList]


class JudgeList(RootModel["list[JudgeSpec]"]):
    """The short form of a cascade."""


def _form_of_judge(judge: Any) -> str:
    if isinstance(judge, BaseModel):
        return type(judge).__name__
    if not isinstance(judge, dict):
        return "JudgeList" if isinstance(judge, list) else "JudgeName"
    keys = {key_in(key, ("cascade", "panel")) for key in judge}
    return "CascadeSpec" if "cascade" in keys else "PanelSpec" if "panel" in keys else "HostedJudgeSpec"


JudgeSpec = Annotated[
    Annotated[str, expecting(str, "a judge's name", _NAMED_JUDGE), Tag("JudgeName")]
    | Annotated[JudgeList, Tag("JudgeList")]
    | Annotated[CascadeSpec, Tag("CascadeSpec")]
    | Annotated[PanelSpec, Tag("PanelSpec")]
    | Annotated[HostedJudgeSpec, Tag("HostedJudgeSpec")],
    Discriminator(_form_of_judge),
]


def _version(version: Any) -> int:
    if version != VERSION:
        raise ConfigError(f"this remand reads policy version {VERSION}, not {version!r}")
    return VERSION


def _path_or_false(wanted: str) -> PlainValidator:
    """False switches off what a base policy names."""
    return PlainValidator(
        lambda written: written if written is False else of_type(written, str, wanted),
        json_schema_input_type=str | Literal[False],
    )


Version = Annotated[int, PlainValidator(_version, json_schema_input_type=Literal[1])]
Threshold = Annotated[int | float, PlainValidator(valid_threshold, json_schema_input_type=Score)]
Seconds = Annotated[int | float, PlainValidator(valid_timeout, json_schema_input_type=PositiveFloat)]
Switch = Annotated[bool, expecting(bool, "true or false")]
DatabaseUrl = Annotated[str, expecting(str, "a database URL")]
Shadow = Annotated[str | Literal[False], _path_or_false("the path of a policy")]
Lessons = Annotated[str | Literal[False], _path_or_false("the path of a file of lessons")]


class PolicySpec(Spec):
    """A guard as data: its checks, its judge, and what to do on failure."""

    model_config = ConfigDict(title="remand policy")

    schema_path: Any = Field(None, alias="$schema", description="For editors; remand ignores it.")
    version: Version = VERSION
    extends: PolicyPath | None = Field(None, description="A policy in this folder to start from.")
    judge: JudgeSpec = "local"
    threshold: Threshold = Field(70, description="A score at or above it passes.")
    timeout: Seconds = Field(30, description="Seconds for one verdict.")
    explain: Switch = Field(False, description="True asks the judge for a reason on a pass too.")
    parallel_screening: Switch = Field(False, description="True judges the input while the model writes.")
    checks: one_or_more(CheckSpec) = Field(default_factory=list)  # type: ignore[valid-type]
    on_fail: one_or_more(ActionSpec) = Field(default_factory=list)  # type: ignore[valid-type]
    shadow: Shadow = Field(False, description="A policy that judges the same outputs in the background.")
    lessons: Lessons = Field(False, description="What `remand calibrate` learned from labels.")
    record: DatabaseUrl | None = Field(None, description="The verdict log's database URL.")
    store_text: Switch = Field(True, description="False keeps only scores in the log.")

    @classmethod
    def long_form(cls, written: Any) -> dict[str, Any]:
        """A key with nothing after it, as when all its lines are commented out, is not set."""
        return {key: value for key, value in super().long_form(written).items() if value is not None}

    @classmethod
    def of(cls, document: Document, ignored: Collection[str] = ()) -> PolicySpec:
        """The policy in a file, without the `ignored` keys. A mistake is reported with its line."""
        data = {key: value for key, value in document.data.items() if not key_in(key, ignored)}
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise document.error(*first_mistake(error)) from None
        except RecursionError:
            raise document.error((), TOO_DEEP) from None

    def to_data(self) -> dict[str, Any]:
        """What a file would say, with each check and action in its shortest form."""
        return self.model_dump(by_alias=True, exclude_unset=True)


def first_mistake(error: ValidationError) -> tuple[Location, str]:
    mistake = error.errors()[0]
    cause = mistake.get("ctx", {}).get("error")
    if isinstance(cause, WrongKey):
        return (*mistake["loc"], cause.key), str(cause)
    if mistake["type"] == "recursion_loop":
        return mistake["loc"], TOO_DEEP
    return mistake["loc"], str(cause or mistake["msg"])
