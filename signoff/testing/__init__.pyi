from .endpoint import Endpoint as Endpoint
from .model import ScriptedModel as ScriptedModel
from .script import (
    Broken as Broken,
    Call as Call,
    Hang as Hang,
    HttpError as HttpError,
    Raw as Raw,
    Say as Say,
    call as call,
)
from .transcript import check_transcript as check_transcript
