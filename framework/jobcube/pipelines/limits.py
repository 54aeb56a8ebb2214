"""How large a pipeline may be. The manual lists these."""

MAX_STEPS = 50_000
MAX_FAN_OUT = 100_000
MAX_INSTANCES = 200_000  # Of all steps together, as far as params decide them.
MAX_NAME_BYTES = 200  # A folder's name holds 255, and an instance adds its index.
MAX_VALUE_BYTES = 120 * 1024  # Linux refuses an argument or a variable of 128 KiB.
MAX_COMMAND_VALUES_BYTES = 1024 * 1024  # And all of them together at 2 MiB.
MAX_EXPRESSIONS = 200_000  # With aliases and defaults expanded.
MAX_EXPRESSION_LENGTH = 2_000
MAX_EXPRESSION_COST = 2_000_000  # See `cost.weigh`.
FREE_EXPRESSION_COST = 1_000
MAX_INTEGER_BITS = 4_096
