/* Little-endian integers on disk, in types that the compiler refuses to treat as numbers. */
#pragma once

#include <stdint.h>

#define DEFINE_LITTLE_ENDIAN(bits, native)                                                    \
	typedef struct {                                                                      \
		uint8_t bytes[(bits) / 8];                                                    \
	} le##bits;                                                                           \
                                                                                              \
	static inline native le##bits##_get(le##bits field)                                   \
	{                                                                                     \
		native value = 0;                                                             \
                                                                                              \
		_Pragma("GCC unroll 8") for (int i = 0; i < (bits) / 8; i++) value |=         \
			(native)field.bytes[i] << 8 * i;                                      \
		return value;                                                                 \
	}                                                                                     \
                                                                                              \
	static inline le##bits le##bits##_of(native value)                                    \
	{                                                                                     \
		le##bits field;                                                               \
                                                                                              \
		_Pragma("GCC unroll 8") for (int i = 0; i < (bits) / 8; i++) field.bytes[i] = \
			(uint8_t)(value >> 8 * i);                                            \
		return field;                                                                 \
	}

DEFINE_LITTLE_ENDIAN(16, uint16_t)
DEFINE_LITTLE_ENDIAN(24, uint32_t)
DEFINE_LITTLE_ENDIAN(32, uint32_t)
DEFINE_LITTLE_ENDIAN(40, uint64_t)
DEFINE_LITTLE_ENDIAN(64, uint64_t)
