"""Limits on input size and time. `docs/reference/limits.md` lists them for users."""

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_JSON_DEPTH = 64
MAX_INPUT_CHARACTERS = 1_000_000
MAX_INSTRUCTION_CHARACTERS = 200_000
MAX_CONTEXT_BYTES = 16 * 1024
MAX_PAGE_SIZE = 200
MAX_EVENT_PAGE_SIZE = 1000
MAX_WAIT_SECONDS = 55
MAX_TOOLS_PER_APP = 2000
MAX_RULES_PER_APP = 100
MAX_BOUND_ARGUMENTS = 50
MAX_GRANTS_PER_AGENT = 200
MAX_CALLS_PER_TURN = 64
MAX_SENDS_PER_CALL = 3
MAX_UNSENT_ATTEMPTS_PER_CALL = 10
MAX_RESULT_CHARACTERS = 4_000_000  # that are stored of one tool result
MAX_RUN_RESULT_CHARACTERS = 20_000_000  # beyond this, a run stores only what its model is shown
MAX_HISTORY_RUNS = 200
MAX_HISTORY_SCAN_CHARACTERS = 50_000_000  # of earlier runs, results included, searched for dialogue
MAX_EARLIER_MESSAGES = 10_000
IDEMPOTENCY_SECONDS = 24 * 3600

MAX_HEADER_BYTES = 64 * 1024  # of a request's line and headers
BODY_TIMEOUT_SECONDS = 30
IDLE_TIMEOUT_SECONDS = 75  # from the last response until the next request's head is complete
SEND_TIMEOUT_SECONDS = 60  # for a client to read the next chunk of a response

MAX_SCHEMA_BYTES = 1024 * 1024
MAX_SUBSCHEMAS = 5000
MAX_SCHEMA_STEPS = 100_000  # each about one subschema applied to one value
MAX_SCHEMA_PATTERNS = 50
MAX_PATTERN_CHARACTERS = 2000
MAX_OUTPUT_SCHEMA_BYTES = 64 * 1024
MAX_FALLBACK_MODELS = 5
