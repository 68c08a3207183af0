// Who can call a real server, and what becomes of their text in its log.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "tests/e2e/raw_stream.h"
#include "tests/e2e/stub_test.h"
#include "tests/rpc/certificate_folder.h"
#include "tests/rpc/temporary_file.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

const std::string kSum = R"("x": {"values": [1, 2]}, "spec": {"reductions": [{"op": "sum"}]})";
constexpr const char* kStat = "/warpfold.v1.WarpfoldService/Stat";
constexpr int kListServices = 7;

class Bearers : public StubTest {
 protected:
  void SetUp() override {
    Start({"--token-file", file_.path(), "--log-level=debug", "--allow-shared-memory"});
  }

  void Present(const std::string& token) { stubs->SetHeader("authorization", "Bearer " + token); }

 private:
  const TemporaryFile file_{"s3cret-writer\ns3cret-reader read-only\n"};
};

// The message is malformed, so any other answer would show that it had been looked at.
TEST_F(Bearers, AreNeededByEveryMethodBeforeItsMessageIsParsed) {
  for (const char* words : {"needs a token", "not one of this server's"}) {
    for (const auto* method : EveryMethod()) {
      EXPECT_TRUE(Fails(RawStream(*stubs, PathOf(*method), "\xff").Finish(),
                        StatusCode::kUnauthenticated, words))
          << method->name();
    }
    EXPECT_EQ(PutCall(*stubs).Finish().code(), StatusCode::kUnauthenticated);
    Present("s3cret-writer2");
  }
  Present("s3cret-writer");
  EXPECT_OK(Call(&Stub::Reduce, "{" + kSum + "}"));
  EXPECT_THAT(server->Log(), HasSubstr("code=UNAUTHENTICATED"));
  EXPECT_THAT(server->Log(), Not(HasSubstr("s3cret")));
}

TEST_F(Bearers, AreNeededByReflectionButNotByHealth) {
  const std::string list = StringField(kListServices, "*");
  EXPECT_EQ(HealthOf(*stubs, ""), kServing);
  EXPECT_EQ(RawStream(*stubs, kReflection, list).Finish().code(), StatusCode::kUnauthenticated);
  Present("s3cret-reader");
  EXPECT_THAT(RawStream(*stubs, kReflection, list).Read(), HasSubstr("WarpfoldService"));
}

TEST_F(Bearers, ThatAreReadOnlyCanReadEverythingAndChangeNothing) {
  Present("s3cret-writer");
  Put("abc");
  ASSERT_OK(Call(&Stub::Reduce, "{" + kSum + R"(, "running": {"name": "r"}})"));
  const std::string before = Call(&Stub::List, "{}").value().SerializeAsString();

  Present("s3cret-reader");
  const std::set<std::string> changers = {
      "Put", "Drop", "Reshape", "RegisterRegion", "UnregisterRegion", "MapGpuMemory"};
  const std::set<std::string> readers = {"Reduce", "ReduceStream", "Batch", "Explain",    "GetInfo",
                                         "Get",    "Stat",         "List",  "ListRegions"};
  for (const auto* method : EveryMethod()) {
    const std::string name(method->name());
    ASSERT_NE(changers.contains(name), readers.contains(name)) << name << " must be in one list";
    EXPECT_EQ(
        RawStream(*stubs, PathOf(*method), "\xff").Finish().code(),
        changers.contains(name) ? StatusCode::kPermissionDenied : StatusCode::kInvalidArgument)
        << name;
  }
  EXPECT_OK(Call(&Stub::ListRegions, "{}"));
  const std::string state = R"({"spec": {"reductions": [{"op": "sum"}]}, "running": {"name": "r")";
  for (const std::string& request : {
           "{" + kSum + R"(, "destinations": [{"store": {}}]})",
           "{" + kSum + R"(, "destinations": [{"write": {"name": "t"}}]})",
           "{" + kSum + R"(, "destinations": [{"add": {"name": "t"}}]})",
           "{" + kSum + R"(, "destinations": [{"append": {"name": "t"}}]})",
           "{" + kSum + R"(, "running": {"name": "r"}})",
           state + R"(, "reset": true}})",
           state + R"(, "ttl_seconds": 1}})",
           state + R"(, "persist": true}})",
       }) {
    SCOPED_TRACE(request);
    EXPECT_TRUE(Fails(Call(&Stub::Reduce, request), StatusCode::kPermissionDenied, "read-only"));
    ReduceCall stream(*stubs);
    stream.Send(R"({"end": true, "request": )" + request + "}");
    EXPECT_EQ(stream.Finish().code(), StatusCode::kPermissionDenied);
    ASSERT_OK_AND_ASSIGN(
        const v1::BatchResponse batch,
        Call(&Stub::Batch, absl::StrCat(R"({"steps": [{)", kSum, "}, ", request, "]}")));
    EXPECT_EQ(batch.steps(0).code(), grpc::OK);
    EXPECT_EQ(batch.steps(1).code(), grpc::PERMISSION_DENIED);
  }
  EXPECT_OK(Call(&Stub::Reduce, state + "}}"));
  EXPECT_EQ(Get().value(), "abc");
  EXPECT_EQ(Call(&Stub::List, "{}").value().SerializeAsString(), before);
}

class Tls : public StubTest, protected CertificateFolder {
 protected:
  std::vector<std::string> Flags(const std::string& cert, const std::string& key,
                                 const std::string& ca = "") const {
    std::vector<std::string> flags = {"--tls-cert", Path(cert), "--tls-key", Path(key)};
    if (!ca.empty()) flags.push_back("--tls-client-ca=" + Path(ca));
    return flags;
  }

  StatusCode CallAs(const std::string& name) const {
    grpc::SslCredentialsOptions tls = {.pem_root_certs = Text("ca.pem")};
    if (!name.empty()) tls = {Text("ca.pem"), Text(name + ".key"), Text(name + ".pem")};
    PlainStubs secure(server->address(), grpc::SslCredentials(tls));
    return secure.Call(&Stub::GetInfo, {}).status().code();
  }
};

TEST_F(Tls, ShutsOutPlaintextButForTheHealthPort) {
  std::vector<std::string> flags = Flags("server.pem", "server.key");
  flags.emplace_back("--health-listen=127.0.0.1:0");
  Start(flags);
  EXPECT_EQ(CallAs(""), StatusCode::kOk);
  EXPECT_EQ(Call(&Stub::GetInfo, "{}").status().code(), StatusCode::kUnavailable);
  EXPECT_TRUE(server->WaitForLog(" warn grpc text=\"Handshake failed"));

  PlainStubs probe(server->health_address());
  EXPECT_EQ(HealthOf(probe, "readiness"), kServing);
  EXPECT_EQ(probe.Call(&Stub::GetInfo, {}).status().code(), StatusCode::kUnimplemented);
  EXPECT_EQ(RawStream(probe, kReflection, "").Finish().code(), StatusCode::kUnimplemented);
}

TEST_F(Tls, ThatIsMutualAdmitsOnlyWhomTheAuthoritySigned) {
  Start(Flags("server.pem", "server.key", "ca.pem"));
  EXPECT_EQ(CallAs("caller"), StatusCode::kOk);
  EXPECT_EQ(CallAs("stranger"), StatusCode::kUnavailable);
  EXPECT_EQ(CallAs(""), StatusCode::kUnavailable);
}

TEST_F(Tls, TakesOneFileForAllWithABomAndCrlf) {
  Shell(R"((printf '\357\273\277'; cat server.pem ca.pem server.key) | sed 's/$/\r/' >all)");
  Start(Flags("all", "all", "all"));
  EXPECT_EQ(CallAs("caller"), StatusCode::kOk);
}

TEST_F(Tls, SaysAtStartWhatIsWrongWithAFile) {
  Shell(
      ": >empty && echo words >words && sed 3d server.pem >damaged &&"
      "iconv -t UTF-16 server.pem >wide && openssl x509 -in server.pem -outform DER >der &&"
      "openssl pkey -in server.key -aes128 -passout pass:word >locked &&"
      "openssl x509 -in server.pem -signkey server.key -days -1 >expired");
  const auto refuses = [&](const std::vector<std::string>& flags, const std::string& words) {
    EXPECT_TRUE(Exits({.flags = flags}, 1, words));
  };
  refuses(Flags("none", "server.key"), "--tls-cert '" + Path("none") + "': cannot open it");
  refuses(Flags("empty", "server.key"), "it is empty");
  refuses(Flags("words", "server.key"), "it is not PEM");
  refuses(Flags("wide", "server.key"), "UTF-16");
  refuses(Flags("der", "server.key"), "binary");
  refuses(Flags("damaged", "server.key"), "certificate 1 is damaged");
  refuses(Flags("expired", "server.key"), "expired': the certificate has expired");
  refuses(Flags("server.key", "server.pem"), "no PEM certificate");
  refuses(Flags("server.pem", "server.pem"), "no sound PEM private key");
  refuses(Flags("server.pem", "locked"), "passphrase");
  refuses(Flags("server.pem", "caller.key"), "does not match");
  refuses(Flags("server.pem", "server.key", "ca.key"), "--tls-client-ca '" + Path("ca.key"));
  refuses({"--tls-cert", Path("server.pem")}, "need each other");
  refuses({"--tls-client-ca", Path("ca.pem")}, "needs --tls-cert");
  refuses({"--token-file", Path("empty")}, "empty': it has no tokens");
}

// The lone --tls-key stops the server just after the rule, so it never listens whatever that says.
TEST(Exposure, ToOtherMachinesNeedsCredentialsOrAFlag) {
  const auto says = [](std::vector<std::string> flags, const std::string& words) {
    flags.emplace_back("--tls-key=none");
    return Exits({.flags = flags}, 1, words);
  };
  const std::string passed = "need each other";
  const std::string listen = "--listen=0.0.0.0:0";
  EXPECT_TRUE(says({listen}, "or pass --allow-unauthenticated"));
  EXPECT_TRUE(says({listen, "--tls-cert=none"}, "or pass --allow-unauthenticated"));
  EXPECT_TRUE(says({listen, "--allow-remote-monitoring"}, "or pass --allow-unauthenticated"));
  for (const char* flag : {"--allow-unauthenticated", "--token-file=f", "--tls-client-ca=f"}) {
    EXPECT_TRUE(says({listen, flag}, passed));
  }
  for (const char* port : {"--metrics-listen=0", "--health-listen=[::]:0"}) {
    EXPECT_TRUE(says({port, "--token-file=f"}, "pass --allow-remote-monitoring"));
    EXPECT_TRUE(says({port, "--allow-remote-monitoring"}, passed));
    EXPECT_TRUE(says({port, "--allow-unauthenticated"}, passed));
  }
}

class Logs : public StubTest {
 protected:
  // The id that comes back with a refusal.
  std::string Refuse(const std::string& name = "absent") {
    RawStream call(*stubs, kStat, StringField(1, name));
    EXPECT_FALSE(call.Finish().ok());
    return call.Trailer("x-request-id");
  }

  std::vector<std::string> Lines() const {
    return absl::StrSplit(server->Log(), '\n', absl::SkipEmpty());
  }
};

TEST_F(Logs, CarryTheCallersRequestIdOnlyIfItIsShortAndPlain) {
  Start();
  const std::string generated = Refuse();
  EXPECT_THAT(generated, MatchesRegex("[0-9a-f]{16}"));
  EXPECT_THAT(Lines().back(),
              MatchesRegex(".*Z info call ended method=Stat code=NOT_FOUND "
                           "request_id=" +
                           generated + " peer=ipv4:[0-9.:]+ ms=[^ ]+ error=\".*\""));
  EXPECT_NE(Refuse(), generated);
  stubs->SetHeader("x-request-id", "job-7:a_b.c");
  EXPECT_EQ(Refuse(), "job-7:a_b.c");
  for (const std::string& id : {std::string(65, 'j'), std::string("j code=OK"), std::string()}) {
    stubs->SetHeader("x-request-id", id);
    EXPECT_THAT(Refuse(), MatchesRegex("[0-9a-f]{16}"));
  }
}

TEST_F(Logs, KeepCallersTextAsTextInBothFormats) {
  for (const std::string format : {"text", "json"}) {
    Start({"--log-format", format});
    const size_t quiet = Lines().size();
    for (const char* name :
         {"a\nforged", "\x1b[2J", R"(","level":"x\)", "\xe2\x80\xa8", "%s{}", "\xff"}) {
      Refuse(name);
    }
    EXPECT_EQ(Lines().size(), quiet + 7);  // Protobuf has its own say on the last.
    for (const std::string& line : Lines()) {
      EXPECT_THAT(line,
                  MatchesRegex(format == "json" ? "[ -~]+" : "[0-9:.T-]+Z (info|warn) [ -~]+"));
      if (format == "json") {
        EXPECT_THAT(nlohmann::json::parse(line).at("level").get<std::string>(),
                    testing::AnyOf("info", "warn"));
      }
    }
  }
  EXPECT_EQ(nlohmann::json::parse(Lines().back()).at("code"), "INVALID_ARGUMENT");
}

TEST_F(Logs, ThinOutAFloodOfRefusalsAndSaySo) {
  Start();
  int64_t refusals = 0;
  ASSERT_TRUE(Eventually([&] {
    for (int k = 0; k < 200; ++k, ++refusals) Refuse();
    return std::ssize(Lines()) < refusals;
  }));
  server->Signal(SIGTERM);
  ASSERT_EQ(server->WaitForExit(), 0);
  int64_t accounted = 0;
  for (const std::string& line : Lines()) {
    if (absl::StrContains(line, "call ended")) ++accounted;
    if (absl::StrContains(line, "lines dropped"))
      accounted += std::stoi(line.substr(line.find('=') + 1));
  }
  EXPECT_EQ(accounted, refusals);
}

TEST_F(Logs, ThatNobodyReadsHoldUpNeitherCallsNorShutdown) {
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
  const absl::Cleanup close_ends = [&] { std::ranges::for_each(ends, close); };
  ASSERT_GT(fcntl(ends[1], F_SETPIPE_SZ, 4096), 0);
  const TemporaryFile socket;
  server = std::make_unique<ServerProcess>(ServerSetup{
      .flags = {"--listen=unix:" + socket.path(), "--log-level=debug"}, .stderr_fd = ends[1]});
  ASSERT_TRUE(Eventually(
      [&] { return stubs.emplace("unix:" + socket.path()).Call(&Stub::GetInfo, {}).ok(); }));
  for (int k = 0; k < 500; ++k) ASSERT_NE(Refuse(), "");
  stubs.reset();
  server->Signal(SIGTERM);
  EXPECT_EQ(server->WaitForExit(), 0);
}

}  // namespace
}  // namespace warpfold::test
