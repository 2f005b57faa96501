/* SPDX-License-Identifier: BSD-3-Clause */
/* A library with a buffer, for replace.c to unload. */
__attribute__((visibility("default"), aligned(1 << 16))) char buffer[1 << 20];
