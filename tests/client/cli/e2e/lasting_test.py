"""Persistence, and the commands that describe a running state or use one without its spec."""

import numpy as np

from checkpoints import save
from cli_harness import SQUARE, CliTest, set_up_module, start_server

setUpModule = set_up_module


class RunningTest(CliTest):
    def test_a_state_is_fed_read_and_reset_by_its_name_alone(self):
        spec = ["max,count", "--axes=0", "--where=count:x>t", "--param=t=2", "--label=top,large"]
        self.output("reduce", *spec, SQUARE, "--running=seen")
        self.assertEqual(self.output("running", "seen"), "top: [3, 4]\nlarge: [1, 1]\n")
        self.output("running", "@seen", "[[9,0]]", "-o", "fed.npz")
        self.assertEqual(np.load("fed.npz")["large"].tolist(), [2, 1])
        self.assertIn("top: [9, 4]", self.output("running", "seen", "--reset"))
        self.assertEqual(self.output("running", "seen", "[[1,1]]"), "top: [1, 1]\nlarge: [0, 0]\n")

        self.assertRegex(
            self.output("stat", "seen"), r"running +top: max\n +large: count where x>t\naxes +0\n"
        )
        running = self.json("stat", "seen")["running"]
        self.assertEqual([one["op"] for one in running["reductions"]], ["max", "count"])

    def test_a_grouped_state_needs_only_its_ids_again(self):
        self.output("reduce", "sum", "[1,2]", "--groups=[2,0]", "--num-groups=3", "--running=by")
        self.assertEqual(self.output("running", "by", "[5]", "--groups=[1]"), "[2, 5, 1]\n")
        self.assertEqual(self.output("running", "by"), "[2, 5, 1]\n")

    def test_a_lost_state_is_never_made_again(self):
        feed = ["reduce", "sum", "[1]", "--running=lost"]
        same = "--if-id=" + self.json(*feed)["running"]["id"]
        self.assertEqual(self.output(*feed, same), "2\n")
        self.assertEqual(self.output("running", "lost", "[1]", same), "3\n")
        self.output("rm", "lost")
        self.assert_fails(1, "'lost'", "running", "lost", "[1]")
        self.assert_fails(1, "'lost'", *feed, same)
        self.assertEqual(self.output(*feed), "1\n")
        self.assert_fails(1, "'lost'", *feed, same)
        self.assert_fails(1, "was lost", "running", "lost", "[1]", same)
        self.assertEqual(self.output("running", "lost"), "1\n")

    def test_wrong_usage(self):
        self.output("put", "[1]", "plain")
        self.assert_fails(1, "no spec for 'plain'", "running", "plain")
        self.assert_fails(2, "--view: it describes X", "running", "plain", "--view=0")
        self.assert_fails(2, "'0' is not an id", "running", "plain", "--if-id=0")
        self.assert_fails(2, "--if-id: it needs --running", "reduce", "sum", "[1]", "--if-id=1")


class PersistTest(CliTest):
    def test_each_command_that_stores_can_persist(self):
        start_server("unix:kept.sock", "--state-dir=state")
        kept = {"server": "unix:kept.sock"}
        self.assertIn(", persistent\n", self.output("put", SQUARE, "put", "--persist", **kept))
        model = save("model", {"a": np.ones(1), "b": np.ones(2)})
        for command in (
            ["put", model],
            ["reduce", "sum", SQUARE, "--store=result"],
            ["reduce", "sum", SQUARE, "--running=state"],
            ["take", SQUARE, "[0]", "--store=rows"],
        ):
            self.output(*command, "--persist", **kept)
        self.output("put", SQUARE, "passing", **kept)
        tensors = self.json("ls", **kept)["tensors"]
        self.assertEqual([t["name"] for t in tensors if not t["persistent"]], ["passing"])
        self.assertEqual(self.output("ls", **kept).count("  persistent\n"), 6)
        self.assertTrue(self.json("info", **kept)["persistence"])

    def test_it_is_refused_where_it_would_do_nothing(self):
        self.assert_fails(1, "--state-dir", "put", SQUARE, "--persist")
        self.assert_fails(2, "--persist: it needs --store or", "reduce", "sum", "[1]", "--persist")
        self.assert_fails(2, "--persist: it needs --store", "take", "[1]", "[0]", "--persist")
        self.assert_fails(2, "for a new tensor", "put", "[1]", "t", "--append", "--persist")
        info = self.json("info")
        self.assertEqual((info["persistence"], info["cuda_ipc"]), (False, False))
        self.assertEqual(info["namespace"]["name"], "default")
        self.assertRegex(self.output("info"), r"\npersistence +no\nnamespace +default, with ")
