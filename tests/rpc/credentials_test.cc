// Which changes to the credentials' files come into force, and when.

#include "server/rpc/auth/credentials.h"

#include <unistd.h>

#include <array>
#include <string>

#include "tests/rpc/certificate_folder.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using When = CredentialReader::When;

class CredentialFilesTest : public testing::Test, protected CertificateFolder {
 protected:
  CredentialReader Open() const {
    Shell("cp server.pem cert && cp server.key key && cp ca.pem cas && echo old >tokens");
    return CredentialReader::Open({Path("cert"), Path("key"), Path("cas"), Path("tokens")}).value();
  }

  absl::StatusOr<Access> AccessOf(const std::string& token) const {
    WF_ASSIGN_OR_RETURN(const Grant* grant,
                        reader.in_force().tokens.value().Check("Bearer " + token));
    return grant->access;
  }

  TlsKeys Keys() const { return reader.in_force().tls.value(); }

  // Whether a reload takes nothing, and gives one error, which has `words`.
  testing::AssertionResult Refuses(const std::string& words) {
    const CredentialReader::Changes changes = reader.Reload(When::kNow);
    if (!changes.reloaded.empty() || changes.errors.size() != 1 || !reader.stale()) {
      return testing::AssertionFailure() << "there are " << changes.errors.size() << " errors";
    }
    return IsInvalid(changes.errors[0], words);
  }

  CredentialReader reader = Open();
};

TEST_F(CredentialFilesTest, AFileThatIsStillBeingWrittenIsNotTaken) {
  Shell("printf new >tokens");
  EXPECT_THAT(reader.Reload(When::kOnceSettled).reloaded, IsEmpty());
  Shell("echo ' read-only' >>tokens");
  EXPECT_THAT(reader.Reload(When::kOnceSettled).reloaded, IsEmpty());
  EXPECT_FALSE(AccessOf("new").ok());
  EXPECT_FALSE(reader.stale());

  EXPECT_THAT(reader.Reload(When::kOnceSettled).reloaded, ElementsAre("--token-file"));
  EXPECT_EQ(AccessOf("new").value(), Access::kReadOnly);
  EXPECT_FALSE(AccessOf("old").ok());
  EXPECT_THAT(reader.Reload(When::kOnceSettled).reloaded, IsEmpty());
}

TEST_F(CredentialFilesTest, AChangeShowsThoughTheSizeAndTheTimeStay) {
  Shell("touch -r tokens stamp && echo new >tokens && touch -r stamp tokens");
  EXPECT_THAT(reader.Reload(When::kNow).reloaded, ElementsAre("--token-file"));
  EXPECT_OK(AccessOf("new"));
}

TEST_F(CredentialFilesTest, AKeyAndItsCertificateMayChangeInEitherOrder) {
  Shell("cp caller.pem cert");
  EXPECT_TRUE(Refuses("does not match"));
  EXPECT_EQ(Keys().certificate_chain, Text("server.pem"));
  Shell("cp caller.key key");
  EXPECT_THAT(reader.Reload(When::kNow).reloaded, ElementsAre("--tls-cert"));
  EXPECT_FALSE(reader.stale());

  Shell("cp server.key key");
  EXPECT_TRUE(Refuses("does not match"));
  EXPECT_EQ(Keys().private_key, Text("caller.key"));
  Shell("cp server.pem cert");
  EXPECT_THAT(reader.Reload(When::kNow).reloaded, ElementsAre("--tls-cert"));
  EXPECT_EQ(Keys().certificate_chain, Text("server.pem"));
  EXPECT_EQ(Keys().private_key, Text("server.key"));
  EXPECT_EQ(Keys().client_authorities, Text("ca.pem"));
}

TEST_F(CredentialFilesTest, ABadCertificateHoldsUpNeitherTokensNorAuthorities) {
  Shell("echo words >cert && cp stranger.pem cas && echo new >tokens");
  EXPECT_THAT(reader.Reload(When::kNow).reloaded, ElementsAre("--tls-client-ca", "--token-file"));
  EXPECT_TRUE(reader.stale());
  EXPECT_FALSE(AccessOf("old").ok());
  EXPECT_EQ(Keys().client_authorities, Text("stranger.pem"));
  EXPECT_EQ(Keys().certificate_chain, Text("server.pem"));
}

TEST_F(CredentialFilesTest, BadTokensLeaveTheOldOnesUntilTheFileIsMended) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"true", "cannot open it"},
      {": >tokens", "no tokens"},
      {"echo new readonly >tokens", "line 1"},
      {"mkdir tokens", "a folder"},
      {"mkfifo tokens", "no longer a regular file"}};
  for (const auto& [command, words] : cases) {
    Shell("rm -rf tokens && " + command);
    EXPECT_TRUE(Refuses(words)) << command;
    EXPECT_THAT(reader.Reload(When::kOnceSettled).errors, IsEmpty()) << "it is said only once";
    EXPECT_TRUE(reader.stale());
    EXPECT_OK(AccessOf("old"));
  }
  Shell("rm tokens && echo old >tokens");
  EXPECT_THAT(reader.Reload(When::kNow).errors, IsEmpty());
  EXPECT_FALSE(reader.stale());
}

TEST_F(CredentialFilesTest, CertificatesThatWouldFailEveryHandshakeAreNotTaken) {
  Shell("openssl x509 -in server.pem -signkey server.key -days -1 >cert");
  EXPECT_TRUE(Refuses("has expired"));

  Shell(
      "openssl req -x509 -newkey rsa:512 -nodes -subj /CN=weak -keyout weak.key -out weak.pem &&"
      "cat server.pem weak.pem >cert");
  EXPECT_TRUE(Refuses("certificate 2 cannot be used"));

  // Of OpenSSL 3.0's commands, only `ca` can set the start.
  Shell(
      R"(: >index && printf '[c]\ndatabase=index\nserial=serial\npolicy=p\n[p]\ncommonName=supplied\n' >conf &&
           openssl req -new -key server.key -subj /CN=early -out early.csr &&
           openssl ca -batch -notext -config conf -name c -cert ca.pem -keyfile ca.key -outdir . \
             -md sha256 -rand_serial -startdate 29000101000000Z -enddate 29010101000000Z \
             -in early.csr -out cert)");
  EXPECT_TRUE(Refuses("not valid yet"));

  Shell("cp server.pem cert && sed 3d ca.pem >cas");
  EXPECT_TRUE(Refuses("--tls-client-ca"));
  EXPECT_EQ(Keys().certificate_chain, Text("server.pem"));
  EXPECT_EQ(Keys().client_authorities, Text("ca.pem"));
}

TEST(CredentialPipes, AreReadOnlyOnce) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_EQ(write(ends[1], "one\n", 4), 4);
  close(ends[1]);
  ASSERT_OK_AND_ASSIGN(CredentialReader reader,
                       CredentialReader::Open({.token_file = absl::StrCat("/dev/fd/", ends[0])}));
  EXPECT_THAT(reader.Reload(When::kNow).errors, IsEmpty());
  EXPECT_OK(reader.in_force().tokens.value().Check("Bearer one"));
  close(ends[0]);
}

}  // namespace
}  // namespace warpfold::test
