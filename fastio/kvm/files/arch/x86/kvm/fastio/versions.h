/* SPDX-License-Identifier: GPL-2.0-only */
/* What differs between Linux 6.12 and 6.18. */
#ifndef __KVM_X86_FASTIO_VERSIONS_H
#define __KVM_X86_FASTIO_VERSIONS_H

#include <linux/version.h>

#if LINUX_VERSION_PATCHLEVEL == 12
#define FASTIO_ECDSA "ecdsa-nist-p256"
#define fastio_exit_reason(vcpu) (to_vmx(vcpu)->exit_reason.basic)
/* The barrier itself does nothing if the host has turned it off. */
#define fastio_wants_ibpb() true
/* Its KVM gives no guest CET. */
#define fastio_has_cet() false
#define GUEST_S_CET 0x6828
#else
#define FASTIO_ECDSA "x962(ecdsa-nist-p256)"
#define fastio_exit_reason(vcpu) (vmx_get_exit_reason(vcpu).basic)
#define fastio_wants_ibpb() static_branch_likely(&switch_vcpu_ibpb)
#define fastio_has_cet() (kvm_cpu_cap_has(X86_FEATURE_SHSTK) || kvm_cpu_cap_has(X86_FEATURE_IBT))
#endif

#endif
