"""Has systemd or launchd start a home's services at boot or login, so that open runs continue by themselves."""

import os
import plistlib
import subprocess
import sys
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.values import digest
from perdure.settings.config import Config
from perdure.settings.credentials import has_credentials
from perdure.settings.home import Home

# These never include an API key. The service gets its key from api_key_command.
_KEPT_VARIABLES = (
    *("PATH", "LANG", "XDG_CACHE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "PERDURE_MODEL", "PERDURE_STORE"),
    *("PERDURE_TASK_QUEUE", "PERDURE_PAYLOAD_CODEC", "PYTHONPATH", "PERDURE_STORE_RETENTION"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_PROFILE", "ANTHROPIC_CONFIG_DIR"),
    *("TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE", "TEMPORAL_CONFIG_FILE"),
)
_COMMAND = (sys.executable, "-P", "-m", "perdure.local.supervisor")


def check_installable(home: Home, config: Config) -> None:
    if not (config.api_key_command or has_credentials(_environment(home))):
        raise Refused(
            f"After a reboot the services would have no key, since none is ever saved. Add to {home.config_file} "
            'a command that prints it, such as: api_key_command = "pass show anthropic"'
        )


def install(home: Home) -> tuple[Path, str | None]:
    """Writes and enables the service file, but does not start it. Returns its path, and any advice for the user."""
    path = _file(home)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if sys.platform == "darwin":
        path.write_bytes(_launch_agent(home))
        return path, None
    path.write_text(_unit(home))
    try:
        _manage("systemctl", "--user", "daemon-reload")
        _manage("systemctl", "--user", "enable", path.name)
    except Refused:
        path.unlink()
        raise
    try:
        _manage("loginctl", "enable-linger")
    except Refused:
        return path, "The services start when you log in. To have them start at boot: sudo loginctl enable-linger $USER"
    return path, None


def start(home: Home) -> None:
    if sys.platform == "darwin":
        subprocess.run(["launchctl", "bootout", f"gui/{os.getuid()}/{_name(home)}"], capture_output=True)
        _manage("launchctl", "bootstrap", f"gui/{os.getuid()}", str(_file(home)))
    else:
        _manage("systemctl", "--user", "restart", _file(home).name)


def _name(home: Home) -> str:
    return f"perdure-{digest(str(home.path))[:8]}"


def _file(home: Home) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"{_name(home)}.plist"
    return (
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        / "systemd"
        / "user"
        / f"{_name(home)}.service"
    )


def _environment(home: Home) -> dict[str, str]:
    return {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ} | {"PERDURE_HOME": str(home.path)}


def _unit(home: Home) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n") + '"'

    return (
        Path(__file__)
        .with_name("perdure.service")
        .read_text()
        .format(
            command=" ".join(quoted(part).replace("$", "$$") for part in _COMMAND),
            environment=" ".join(quoted(f"{name}={value}") for name, value in _environment(home).items()),
        )
    )


def _launch_agent(home: Home) -> bytes:
    log = str(home.log_file("supervisor"))
    return plistlib.dumps(
        {
            "Label": _name(home),
            "ProgramArguments": list(_COMMAND),
            "EnvironmentVariables": _environment(home),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardOutPath": log,
            "StandardErrorPath": log,
        }
    )


def _manage(*argv: str) -> None:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        fault = str(error.strerror)
    else:
        if done.returncode == 0:
            return
        fault = done.stderr.strip()
    raise Refused(f"{' '.join(argv)} failed: {fault}\nHave your own service manager run: perdure up --foreground")
