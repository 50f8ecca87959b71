/* A FIDO token in software, which OpenSSH loads as SSH_SK_PROVIDER. The key handle is the secret
 * key. OpenSSH's sk-api.h fixes the layouts; libcrypto's few functions are declared here, so that
 * no headers need installing. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum { ED25519 = 1087, DEVICE_NOT_FOUND = -4 };
void *EVP_PKEY_new_raw_private_key(int, void *, const uint8_t *, size_t);
int EVP_PKEY_get_raw_public_key(void *, uint8_t *, size_t *);
void *EVP_MD_CTX_new(void);
int EVP_DigestSignInit(void *, void *, void *, void *, void *);
int EVP_DigestSign(void *, uint8_t *, size_t *, const uint8_t *, size_t);
uint8_t *SHA256(const void *, size_t, uint8_t *);

struct bytes { uint8_t *data; size_t size; };
struct enrolled { uint8_t flags; struct bytes public_key, handle, signature, certificate, authdata; };
struct assertion { uint8_t flags; uint32_t counter; struct bytes r, s; };

static struct bytes allocate(size_t size) { return (struct bytes){malloc(size), size}; }

uint32_t sk_api_version(void) { return 0x000a0000; }

int sk_enroll(uint32_t algorithm, const uint8_t *challenge, size_t challenge_size,
              const char *application, uint8_t flags, const char *pin, void *options,
              struct enrolled **answer) {
    struct enrolled *made = *answer = calloc(1, sizeof *made);
    made->flags = flags;
    made->public_key = allocate(32);
    made->handle = allocate(32);
    made->signature = allocate(1);
    getrandom(made->handle.data, 32, 0);
    void *key = EVP_PKEY_new_raw_private_key(ED25519, NULL, made->handle.data, 32);
    return !EVP_PKEY_get_raw_public_key(key, made->public_key.data, &made->public_key.size);
}

int sk_sign(uint32_t algorithm, const uint8_t *data, size_t size, const char *application,
            const uint8_t *handle, size_t handle_size, uint8_t flags, const char *pin,
            void *options, struct assertion **answer) {
    if (getenv("TOKEN_UNPLUGGED")) return DEVICE_NOT_FOUND;
    struct assertion *made = *answer = calloc(1, sizeof *made);
    made->flags = flags;
    made->counter = getpid(); /* differs from one signature to the next */
    made->r = allocate(64);

    uint8_t message[32 + 1 + 4 + 32];
    SHA256(application, strlen(application), message);
    message[32] = flags;
    for (int i = 0; i < 4; i++) message[33 + i] = made->counter >> (24 - 8 * i);
    SHA256(data, size, message + 37);

    void *context = EVP_MD_CTX_new();
    void *key = EVP_PKEY_new_raw_private_key(ED25519, NULL, handle, handle_size);
    EVP_DigestSignInit(context, NULL, NULL, NULL, key);
    return !EVP_DigestSign(context, made->r.data, &made->r.size, message, sizeof message);
}

int sk_load_resident_keys(const char *pin, void *options, void *keys, size_t *count) { return -1; }
