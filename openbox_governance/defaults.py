"""Where things are when nobody says. The command reads these without importing the options."""

DEFAULT_POLICY = "openbox.yaml"
DEFAULT_STORE = ".openbox/governance.db"
HOOK_PATH = "/api/v1/hooks/claude-code"
