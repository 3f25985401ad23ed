"""The names of perdure's own tools, for code that must not pay for importing them."""

BUILT_IN_TOOLS = ("Bash", "Read", "Write", "Edit", "Glob", "Grep")
OUTPUT_TOOL = "StructuredOutput"
