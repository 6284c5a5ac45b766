"""What the callback plugin adds when the hosts are those of the user's own inventory.

The play has the user's real addresses and passwords. The sandbox keeps its TCP and UDP in. This closes the
ways round that, which are Unix sockets and helper programs, and tells Flakeline what it must not save.
"""

import copy
import json
import os
import re
import runpy
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.module_utils.common.yaml import yaml_load
from ansible.parsing.vault import VaultLib
from ansible.vars.manager import VariableManager

SECRET_NAME = re.compile(r"passw(or)?d|passphrase|(^|_)(pass|pwd?|secret|token)($|_)|^vault_", re.IGNORECASE)
# These hold other hosts' variables, or the same again.
NOT_SEARCHED = {"hostvars", "vars", "groups", "ansible_facts"}
DEEPEST = 6
LONGEST_SECRET = 1000
SECRETS_PER_LINE = 100
# The hosts let any user in. This is the password of each.
LOGIN = "flakeline"


def secrets_in(value: Any, is_secret: bool = False, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        if is_secret:
            yield from (line.strip() for line in value.splitlines())
    elif isinstance(value, int):
        if is_secret and not isinstance(value, bool):
            yield str(value)
    elif depth < DEEPEST and isinstance(value, dict):
        for key, inner in value.items():
            if key not in NOT_SEARCHED:
                yield from secrets_in(inner, is_secret or bool(SECRET_NAME.search(str(key))), depth + 1)
    elif depth < DEEPEST and isinstance(value, list):
        for inner in value:
            yield from secrets_in(inner, is_secret, depth + 1)


def secrets_in_vault(plain: bytes) -> Iterator[str]:
    """A vault holds one value, or a file of variables."""
    text = plain.decode(errors="replace")
    yield from secrets_in(text, True)
    try:
        yield from secrets_in(yaml_load(text), True)
    except Exception:  # Whatever is not YAML is covered by its lines.
        return


def without_flags(arguments: str, flags: tuple[str, ...]) -> str:
    """Drops these flags of ssh, each of which takes a value."""
    words, kept = iter(shlex.split(arguments)), []
    for word in words:
        if word in flags:
            next(words, None)
        elif not word.startswith(flags):
            kept.append(word)
    return shlex.join(kept)


def confine_ssh(connection: Any, login: list[str]) -> None:
    """Of several `-o`, ssh takes the first, and any of them outranks a configuration file."""
    options = ("ssh_args", "ssh_common_args", "ssh_extra_args", "scp_extra_args", "sftp_extra_args")
    theirs = {option: without_flags(connection.get_option(option) or "", ("-J", "-S")) for option in options}
    host, port, user = (connection.get_option(option) for option in ("host", "port", "remote_user"))
    folder = os.environ["ANSIBLE_SSH_CONTROL_PATH_DIR"]
    os.makedirs(folder, exist_ok=True)
    # A master connection to the real host may be listening at the user's own path. This is Ansible's default,
    # where `meta: reset_connection` looks.
    path = connection._create_control_path(host, port, user) % {"directory": folder.replace("%", "%%")}
    is_unshared = re.search(r"ControlPath[= ]none", " ".join(theirs.values()), re.IGNORECASE)
    control = "ControlPath=none" if is_unshared else f'ControlPath="{path}"'
    ours = [control, "ProxyCommand=none", "HostName=%h", "CanonicalizeHostname=no", f"Port={port or 22}"]
    first = shlex.join([word for option in ours for word in ("-o", option)] + login)
    theirs["ssh_args"] = f"{first} {theirs['ssh_args']}"
    connection._options.update(theirs)


def confine_paramiko(connection: Any) -> None:
    connection._options.update(proxy_command="", host_key_checking=False, record_host_keys=False)
    connection._options.update(look_for_keys=False, password=LOGIN, private_key_file=None)
    connection._play_context.private_key_file = None


class Guard:
    def __init__(self, settings: dict[str, Any], tell: Callable[..., None]) -> None:
        self._hosts = set(settings["inventory"]["hosts"])
        self._limits: list[str | None] = settings["inventory"]["limits"]
        self._login: list[str] = settings.get("login", [])
        windows = runpy.run_path(str(Path(__file__).with_name("flakeline_windows.py")))
        self._windows = windows["Windows"](settings["inventory"]["realms"], LOGIN, tell)
        self._tell = tell
        self._told: set[str] = set()
        self._choose_hosts()
        self._watch_vaults()

    def _choose_hosts(self) -> None:
        """Leaves the remote hosts that this run does not simulate out of every play, as `--limit` would.

        The flag itself will not do, because the last one replaces the user's own.
        """
        get_hosts = InventoryManager.get_hosts
        choices: list[Callable[[Any], bool]] = []

        def get_chosen_hosts(
            manager: Any, pattern: Any = "all", ignore_limits: bool = False, *rest: Any, **named: Any
        ) -> Any:
            hosts = get_hosts(manager, pattern, ignore_limits, *rest, **named)
            if not choices:
                choices.append(self._choice(manager))
            return hosts if ignore_limits else list(filter(choices[0], hosts))

        InventoryManager.get_hosts = get_chosen_hosts

    def _choice(self, manager: Any) -> Callable[[Any], bool]:
        within: set[str] = set()
        for limit in filter(None, self._limits):
            limited = copy.copy(manager)
            limited.subset(limit)
            within.update(host.name for host in limited._evaluate_patterns(limited._subset))
        listed = set(manager.hosts)
        variables = VariableManager(loader=manager._loader, inventory=manager)
        is_local: dict[str, bool] = {}

        def is_chosen(host: Any) -> bool:
            if host.name.lower() in self._hosts:
                return True
            if all(self._limits) and host.name not in within:
                return False
            if host.name not in listed or host.implicit:
                return True
            if host.name not in is_local:
                connection = variables.get_vars(host=host, include_hostvars=False).get("ansible_connection")
                is_local[host.name] = str(connection).rpartition(".")[2] == "local"
            return is_local[host.name]

        return is_chosen

    def _watch_vaults(self) -> None:
        decrypt = VaultLib.decrypt_and_get_vault_id

        def decrypt_and_tell(*arguments: Any, **named: Any) -> Any:
            decrypted = decrypt(*arguments, **named)
            self._hide(secrets_in_vault(decrypted[0]))
            return decrypted

        VaultLib.decrypt_and_get_vault_id = decrypt_and_tell

    def _hide(self, secrets: Iterator[str]) -> None:
        """Also as they look inside JSON and inside a shell's quotes."""
        found = {secret for secret in secrets if 0 < len(secret) <= LONGEST_SECRET} - self._told
        self._told |= found
        quoted = ({it, json.dumps(it)[1:-1], it.replace("'", "'\"'\"'")} for it in found)
        forms = [form for forms in quoted for form in forms]
        for start in range(0, len(forms), SECRETS_PER_LINE):
            self._tell(secrets=forms[start : start + SECRETS_PER_LINE])

    def hide_secrets(self, *holders: Any) -> None:
        """Each holder is a table of variables, arguments or options."""
        self._hide(secrets_in(list(holders)))

    def confine(self, connection: Any) -> None:
        """For a connection that is about to be used, and is not `local`."""
        transport = connection.transport
        if transport == "ssh":
            confine_ssh(connection, self._login)
        elif transport in ("paramiko", "paramiko_ssh"):
            confine_paramiko(connection)
        elif transport in ("winrm", "psrp"):
            self._windows.prepare(connection)
        else:
            raise AnsibleError(
                f"Flakeline cannot simulate the connection `{transport}`, so the task was not run; "
                "use ssh, winrm or psrp, or skip the task"
            )
