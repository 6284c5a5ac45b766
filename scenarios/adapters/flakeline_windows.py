"""Lets a play log in to the simulated Windows hosts of the user's inventory, by the method that it asks for.

NTLM and Kerberos prove a password without sending it, so a host cannot accept just any. The play gets the
hosts' password in place of its own, and the run's CA and tickets in place of the user's.
"""

import fcntl
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible.errors import AnsibleConnectionFailure

# The methods that no host has, each with the nearest that they do.
STAND_INS = {"credssp": "ntlm", "certificate": "basic"}


class Windows:
    def __init__(self, realms: list[list[str]], password: str, tell: Callable[..., None]) -> None:
        """`realms` has each realm's name and KDC."""
        self._realms = {name: kdc for name, kdc in realms}
        self._password = password
        self._tell = tell
        self._config = os.environ.get("KRB5_CONFIG", "")
        self._folder = Path(os.environ["FLAKELINE_ANSIBLE"]).parent

    def prepare(self, connection: Any) -> None:
        """Runs in the worker of one task, so what it does to the environment ends with that task."""
        options, trusted = connection._options, os.environ.get("REQUESTS_CA_BUNDLE")
        user, has_password = connection.get_option("remote_user") or "", bool(options.get("remote_password"))
        if connection.transport == "winrm":
            extras = connection.get_option("_extras")
            asked = [method for method in connection.get_option("transport") or [] if method]
            has_certificate = extras.pop("ansible_winrm_cert_pem", None)
            asked = ["certificate" if method == "ssl" and has_certificate else method for method in asked]
            methods = [self._simulated(method) for method in asked]
            if methods:
                options["transport"] = methods
            for name in ("proxy", "cert_key_pem"):
                extras.pop(f"ansible_winrm_{name}", None)
            extras["ansible_winrm_ca_trust_path"] = trusted
            # With no transport, the plugin chooses Kerberos for a user who has a realm.
            wants_kerberos = "kerberos" in methods or (not methods and "@" in user)
            has_password = has_password and connection.get_option("kerberos_mode") != "manual"
        else:
            method = self._simulated(connection.get_option("auth"))
            options.update(auth=method, proxy=None, ca_cert=trusted)
            is_local_account = has_password and "@" not in user
            wants_kerberos = method == "kerberos" or (method == "negotiate" and not is_local_account)

        user = options["remote_user"] = user or self._password
        # With no configuration, Negotiate finds no realm and goes on to NTLM.
        os.environ["KRB5_CONFIG"] = self._config_for(user) if wants_kerberos else os.devnull
        if wants_kerberos and not has_password:
            self._get_ticket(user)
        if has_password or options.get("remote_password") or not wants_kerberos:
            options["remote_password"] = self._password

    def _simulated(self, method: str) -> str:
        if method in STAND_INS:
            self._tell(
                notice=f"The simulated hosts lack the login method `{method}`, so the play used "
                f"`{STAND_INS[method]}` instead, and may recover from faults differently."
            )
        return STAND_INS.get(method, method)

    def _config_for(self, user: str) -> str:
        """The KDC of the first realm also serves any realm that only the play's user names."""
        _, has_realm, realm = user.rpartition("@")
        if not has_realm or realm in self._realms or not self._realms:
            return self._config
        path = self._folder / f"krb5-{quote(realm, safe='')}.conf"
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(f"[realms]\n{realm} = {{\nkdc = {next(iter(self._realms.values()))}\n}}\n")
        draft.replace(path)
        return f"{self._config}:{path}"

    def _get_ticket(self, user: str) -> None:
        """Stands for the `kinit` that the user runs before a play that has no password. One task does it."""
        cache = self._folder / f"tickets-{quote(user, safe='')}"
        os.environ["KRB5CCNAME"] = f"FILE:{cache}"
        with open(f"{cache}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if cache.exists():
                return
            try:
                subprocess.run(
                    ["kinit", user], input=self._password, text=True, capture_output=True, check=True
                )
            except subprocess.CalledProcessError as error:
                raise AnsibleConnectionFailure(f"kerberos: {error.stderr.strip()}") from None
            except FileNotFoundError:
                raise AnsibleConnectionFailure("kerberos: `kinit` is missing; install krb5-user") from None
