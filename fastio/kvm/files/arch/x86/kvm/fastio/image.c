// SPDX-License-Identifier: GPL-2.0-only
/* Whether the host trusts a body. The image is our own copy, which the guest cannot change. */
#include "fastio.h"

#include <crypto/sha2.h>
#include <crypto/sig.h>

#include "versions.h"

static const char *verify(const struct pvio_host_setup *setup, const u8 *image,
			  u32 signed_size, u32 size)
{
	const char *why = "its body is altered, or signed with a key that the switch lacks";
	u8 digest[SHA256_DIGEST_SIZE];
	struct crypto_sig *verifier;

	if (size == signed_size)
		return "its body is not signed; use pvio sign";
	verifier = crypto_alloc_sig(FASTIO_ECDSA, 0, 0);
	if (IS_ERR(verifier))
		return "the host's kernel lacks CONFIG_CRYPTO_ECDSA";
	sha256(image, signed_size, digest);
	for (u32 i = 0; why && i < setup->key_count; i++)
		if (!crypto_sig_set_pubkey(verifier, setup->keys[i], PVIO_HOST_KEY_SIZE) &&
		    !crypto_sig_verify(verifier, image + signed_size, size - signed_size, digest,
				       sizeof(digest)))
			why = NULL;
	crypto_free_sig(verifier);
	return why;
}

/* Why it may not run, or NULL. */
const char *fastio_image_check(const struct pvio_host_setup *setup, const u8 *image, u32 size)
{
	const struct pvio_image *header = (const void *)image;
	const char *why = NULL;
	u32 signed_size;

	if (size < sizeof(*header) || memcmp(header->magic, "pviobody", sizeof(header->magic)))
		return "its image is no body";
	if (header->format != PVIO_IMAGE_FORMAT)
		return "its image has a format that these KVM modules do not know";
	signed_size = sizeof(*header) + header->code_size;
	if (header->code_size < PVIO_IMAGE_CODE_MIN || header->code_size > PVIO_IMAGE_CODE_MAX ||
	    signed_size > size || size - signed_size > PVIO_IMAGE_SIGNATURE_MAX)
		return "its image is cut off, or too long";
	if (guarded(GUARD_SIGNATURE))
		why = verify(setup, image, signed_size, size);
	if (why)
		return why;
	if (header->version < setup->lowest_body)
		return "its body's version is below the lowest that the switch takes";
	if (header->layout != setup->layout)
		return "its body is for another release of the switch; sign this release's";
	return NULL;
}
