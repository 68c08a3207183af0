#include "server/rpc/auth/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "server/rpc/text_file.h"

namespace warpfold {
namespace {

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Certificate = Owned<X509, X509_free>;

Owned<BIO, BIO_free> Reader(const std::string& pem) {
  ERR_clear_error();
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// Or OpenSSL would ask for one at the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

const char* LastReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "no reason given";
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  WF_ASSIGN_OR_RETURN(std::string pem, ReadTextFile(path));
  if (pem.empty()) return Invalid("it is empty");
  if (!absl::StrContains(pem, "-----BEGIN ")) return Invalid("it is not PEM: it has no BEGIN line");
  return pem;
}

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& pem) {
  const auto reader = Reader(pem);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return Invalid("certificate ", certificates.size() + 1, " is damaged: ", LastReason());
  }
  if (certificates.empty()) return Invalid("it has no PEM certificate");
  return certificates;
}

absl::StatusOr<std::string> ReadChain(const std::string& path, SSL_CTX* trial) {
  WF_ASSIGN_OR_RETURN(std::string pem, ReadPem(path));
  WF_ASSIGN_OR_RETURN(const std::vector<Certificate> chain, ParseCertificates(pem));
  if (X509_cmp_current_time(X509_get0_notAfter(chain[0].get())) < 0) {
    return Invalid("the certificate has expired");
  }
  if (SSL_CTX_use_certificate(trial, chain[0].get()) != 1) {
    return Invalid("the certificate cannot be used: ", LastReason());
  }
  return pem;
}

absl::StatusOr<std::string> ReadKey(const std::string& path, const X509* certificate) {
  WF_ASSIGN_OR_RETURN(std::string pem, ReadPem(path));
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, NoPassphrase, nullptr));
  if (key == nullptr) {
    return Invalid(absl::StrContains(pem, "ENCRYPTED") ? "the key has a passphrase; remove it"
                                                       : "it has no sound PEM private key");
  }
  if (X509_check_private_key(certificate, key.get()) != 1) {
    return Invalid("the key does not match the first certificate of --tls-cert");
  }
  return pem;
}

absl::StatusOr<std::string> ReadAuthorities(const std::string& path) {
  WF_ASSIGN_OR_RETURN(std::string pem, ReadPem(path));
  WF_RETURN_IF_ERROR(ParseCertificates(pem).status());
  return pem;
}

absl::StatusOr<Tokens> ReadTokens(const std::string& path) {
  WF_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return Tokens::Parse(text);
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Load(const CredentialFiles& files) {
  if (files.tls_cert.empty() != files.tls_key.empty()) {
    return Invalid("--tls-cert and --tls-key need each other");
  }
  if (files.tls_cert.empty() && !files.tls_client_ca.empty()) {
    return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
  }
  Credentials loaded;
  if (!files.tls_cert.empty()) {
    const Owned<SSL_CTX, SSL_CTX_free> trial(SSL_CTX_new(TLS_server_method()));
    WF_ASSIGN_OR_RETURN(loaded.certificate_chain, Within("--tls-cert " + Quoted(files.tls_cert),
                                                         ReadChain(files.tls_cert, trial.get())));
    WF_ASSIGN_OR_RETURN(loaded.private_key,
                        Within("--tls-key " + Quoted(files.tls_key),
                               ReadKey(files.tls_key, SSL_CTX_get0_certificate(trial.get()))));
  }
  if (!files.tls_client_ca.empty()) {
    WF_ASSIGN_OR_RETURN(loaded.client_authorities,
                        Within("--tls-client-ca " + Quoted(files.tls_client_ca),
                               ReadAuthorities(files.tls_client_ca)));
  }
  if (!files.token_file.empty()) {
    WF_ASSIGN_OR_RETURN(loaded.tokens, Within("--token-file " + Quoted(files.token_file),
                                              ReadTokens(files.token_file)));
  }
  ERR_clear_error();
  return loaded;
}

}  // namespace warpfold
