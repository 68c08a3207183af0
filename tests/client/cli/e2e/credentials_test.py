"""Tokens, TLS and the health port."""

import os
from pathlib import Path

from certificates import SERVER_NAME, make_certificates
from cli_harness import SQUARE, CliTest, enter_scratch, start_server, warpfold
from token_files import TOKEN, UNUSABLE, USABLE

PLAIN, TLS, MUTUAL, HEALTH = (f"unix:{name}" for name in ("plain", "tls", "mutual", "health"))
TRUST = ["--tls-ca", "ca.pem", "--tls-server-name", SERVER_NAME]


def identity(certificate: str, key: str | None = None) -> list[str]:
    return [
        "--tls-client-cert",
        f"{certificate}.pem",
        "--tls-client-key",
        f"{key or certificate}.key",
    ]


def setUpModule() -> None:
    enter_scratch()
    make_certificates(Path.cwd())
    Path("tokens").write_text(f"{TOKEN}\nreader read-only\n")
    tls = ["--tls-cert", "server.pem", "--tls-key", "server.key"]
    start_server(PLAIN, "--token-file", "tokens")
    start_server(TLS, *tls, probe=TRUST)
    mutual = [
        *tls,
        "--tls-client-ca",
        "ca.pem",
        "--token-file",
        "tokens",
        "--health-listen",
        HEALTH,
    ]
    start_server(MUTUAL, *mutual, probe=TRUST + identity("client"))


class TokenTest(CliTest):
    def test_a_token_file_as_people_save_it(self) -> None:
        for contents in USABLE:
            with self.subTest(contents):
                Path("mine").write_bytes(contents)
                self.assertEqual(self.output("ls", "--token-file", "mine", server=PLAIN), "")
        piped = self.output("ls", "--token-file", "/dev/stdin", server=PLAIN, input=TOKEN)
        self.assertEqual(piped, "")

    def test_a_file_without_a_usable_token_gets_its_cause_and_is_not_shown(self) -> None:
        for contents, words in UNUSABLE.items():
            with self.subTest(contents[:40]):
                Path("mine").write_bytes(contents)
                line = self.assert_fails(1, words, "ls", "--token-file", "mine", server=PLAIN)
                self.assertIn("the token file 'mine'", line)
                self.assertNotIn(TOKEN, line)
        self.assert_fails(1, "'absent': No such file", "ls", "--token-file", "absent")
        self.assert_fails(1, "Is a directory", "ls", "--token-file", ".")
        self.assert_fails(2, "--token-file: it is empty", "ls", "--token-file", "")

    def test_the_servers_refusals(self) -> None:
        line = self.assert_fails(1, "needs a token", "ls", server=PLAIN)
        self.assertRegex(line, r" \(request \S+\)\n")
        Path("mine").write_text("stale")
        self.assert_fails(1, "the token is not", "ls", "--token-file=mine", server=PLAIN)
        Path("mine").write_text("reader")
        self.assert_fails(1, "read-only", "put", SQUARE, "--token-file=mine", server=PLAIN)
        self.assertEqual(self.values("sum", SQUARE, "--token-file=mine", server=PLAIN), [10])


class TlsTest(CliTest):
    def test_flags_before_or_after_the_command(self) -> None:
        self.assertEqual(self.output(*TRUST, "reduce", "sum", SQUARE, server=TLS), "10\n")
        flags = [*TRUST, *identity("client"), "--token-file=tokens", "--resident", "--calls=9"]
        report = self.json("bench", "sum", SQUARE, *flags, "--concurrency=3", server=MUTUAL)
        self.assertEqual((report["calls"], report["failures"]), (9, {}))

    def test_variables_and_files_saved_on_windows(self) -> None:
        for name in ["ca.pem", "client.pem", "client.key"]:
            Path(f"windows-{name}").write_text(Path(name).read_text(), "utf-8-sig", newline="\r\n")
        variables = {
            "WARPFOLD_TOKEN_FILE": "tokens",
            "WARPFOLD_TLS_CA": "windows-ca.pem",
            "WARPFOLD_TLS_CLIENT_CERT": "windows-client.pem",
            "WARPFOLD_TLS_CLIENT_KEY": "windows-client.key",
            "WARPFOLD_TLS_SERVER_NAME": SERVER_NAME,
        }
        self.assertEqual(self.values("sum", SQUARE, server=MUTUAL, variables=variables), [10])

    def test_a_failed_handshake_points_at_its_cause(self) -> None:
        for words, server, flags in [
            ("not from a trusted CA", TLS, ["--tls-ca", "other-ca.pem"]),
            ("not from a trusted CA", TLS, ["--tls"]),
            ("for another name", TLS, ["--tls-ca", "ca.pem"]),
            ("may need TLS", TLS, []),
            ("does not use TLS", PLAIN, TRUST),
            ("may need a client certificate", MUTUAL, TRUST),
            ("may not trust the client certificate", MUTUAL, TRUST + identity("stranger")),
            ("not its certificate's", MUTUAL, TRUST + identity("client", key="stranger")),
        ]:
            with self.subTest(words, flags=flags):
                self.assert_fails(1, words, "info", *flags, server=server)
        self.assertNotIn("TLS", warpfold("info", server="unix:absent").stderr)

    def test_a_file_of_the_wrong_kind_is_named_and_not_shown(self) -> None:
        Path("swapped.key").write_bytes(Path("client.pem").read_bytes())
        for words, flags in {
            "the CA file 'absent': No such file": ["--tls-ca", "absent"],
            "'ca.der': it has no certificate in PEM form": ["--tls-ca", "ca.der"],
            "'client.key': it has no certificate in PEM form\n": ["--tls-ca", "client.key"],
            "'swapped.key': it has no private key": identity("client", key="swapped"),
            "'locked.key': the key has a passphrase": identity("client", key="locked"),
        }.items():
            with self.subTest(flags):
                self.assert_fails(1, words, "info", *flags)
        self.assert_fails(2, "requires --tls-client-key", "info", "--tls-client-cert=client.pem")
        self.assert_fails(2, "--tls-ca: it is empty", "info", "--tls-ca", "")


class HealthTest(CliTest):
    def test_the_health_port_answers_in_the_servers_own_environment(self) -> None:
        variables = {
            "WARPFOLD_TOKEN_FILE": "unreadable",
            "WARPFOLD_TLS_CERT": "server.pem",
            "WARPFOLD_TLS_KEY": "server.key",
            "WARPFOLD_TLS_CLIENT_CA": "ca.pem",
        }
        for flags in [[], ["--liveness"]]:
            output = self.output("health", *flags, server=HEALTH, variables=variables)
            self.assertEqual(output, "SERVING\n")

    def test_a_server_that_is_starting_is_live_but_not_ready(self) -> None:
        os.mkfifo("kernels")  # The server waits for it, and nothing writes to it.
        port = "unix:early-health"
        flags = ["--precompile", "kernels", "--health-listen", port]
        start_server("unix:early", *flags, probe=["--server", port, "--liveness"])
        self.assert_fails(1, "is not serving", "health", server=port)
