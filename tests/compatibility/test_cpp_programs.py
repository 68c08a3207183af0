"""The examples in every release's docs/cpp.md build with today's installed client, and run.

They follow each other in one function. A comment that ends a statement and starts with a digit
gives that statement's result, which the program prints and the test compares.
"""

import re
import subprocess
from string import Template

from certificates import make_certificates
from programs import PATIENCE, run
from releases import for_each_release, install_client, serve

PROJECT = """\
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES CXX)
add_executable(app app.cc)
"""
PROGRAM = Template("""\
#include <iostream>
$includes

void Print(size_t number) { std::cout << ' ' << number; }

template <typename T>
void Print(const std::vector<T>& values) {
  for (const T value : values) std::cout << ' ' << std::to_string(value);
}

template <typename T>
void PrintIfOfType(const Tensor& tensor) {
  if (const auto values = ToVector<T>(tensor); values.ok()) Print(*values);
}

void Print(const Tensor& tensor) {
  PrintIfOfType<float>(tensor);
  PrintIfOfType<double>(tensor);
  PrintIfOfType<int64_t>(tensor);
  PrintIfOfType<uint64_t>(tensor);
}

void Print(const Reply& reply) {
  for (const Result& result : reply.results) Print(result.tensor);
}

absl::Status Examples() {
$examples
  return absl::OkStatus();
}

int main() {
  const absl::Status status = Examples();
  if (!status.ok()) std::cerr << status << '\\n';
  return status.ok() ? 0 : 1;
}
""")


def numbers(text: str) -> list[float]:
    values = [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)]
    return values * 3 if text.endswith("three times") else values


def print_results(code: str) -> tuple[str, list[list[float]]]:
    """Returns the code with a line of output for each result, and the results in its comments."""
    expected = []

    def add_print(comment: re.Match[str]) -> str:
        expected.append(numbers(comment[1]))
        # The result is the last variable that was given a value, or that counts something.
        before = code[: comment.start()]
        names = re.findall(r"WF_ASSIGN_OR_RETURN\([^,]* (\w+),|size_t (\w+) = 0;", before)
        return f"; Print({''.join(names[-1])}); std::cout << '\\n';"

    return re.sub(r"(?<=\));  // (\d.*)", add_print, code), expected


@for_each_release
def test_the_examples_give_the_results_in_their_comments(release, tmp_path):
    includes, *blocks = release.examples("docs/cpp.md", "cpp")
    examples, expected = print_results("\n".join(blocks))
    assert len(expected) > 10
    (finding,) = [b for b in release.examples("docs/cpp.md", "cmake") if "find_package" in b]
    headers = re.findall(r"installed: include/warpfold/(.*\.h)\n", release.interface.read_text())
    includes += "".join(f'#include "{header}"\n' for header in headers)

    install_client(tmp_path / "prefix")
    make_certificates(tmp_path)  # The last example reads ca.pem and this token.
    (tmp_path / "token").write_text("secret\n")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT + finding)
    with serve("--allow-shared-memory") as server:
        examples = re.sub(r'"[\w.]+:\d{5}"', f'"{server.address}"', examples)
        (tmp_path / "app.cc").write_text(PROGRAM.substitute(includes=includes, examples=examples))
        build = tmp_path / "build"
        prefix = f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix"
        run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", prefix)
        run("cmake", "--build", build)
        output = subprocess.check_output([build / "app"], cwd=tmp_path, text=True, timeout=PATIENCE)
    assert [numbers(line) for line in output.splitlines()] == expected
