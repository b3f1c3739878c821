"""The sizes past which input is refused. docs/limits.md says what happens at each."""

MAX_MESSAGE_CHARS = 4_000_000
MAX_ARGUMENT_CHARS = 4_000_000
MAX_RESULT_CHARS = 16_000_000
MAX_NESTING = 64
MAX_ID_CHARS = 256
MAX_PAGE = 1_000
