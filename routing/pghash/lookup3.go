package pghash

import (
	"encoding/binary"
	"math/bits"
)

// This file is Bob Jenkins's lookup3 as Postgres runs it on a little-endian
// machine with seed 0. Hash partitioning keeps it fixed across versions.

const initialState = 0x9e3779b9 + 3923095

// hashBytes is hash_bytes_extended.
func hashBytes(key []byte) uint64 {
	le := binary.LittleEndian
	a := initialState + uint32(len(key))
	b, c := a, a
	for ; len(key) >= 12; key = key[12:] {
		a, b, c = mix(a+le.Uint32(key), b+le.Uint32(key[4:]), c+le.Uint32(key[8:]))
	}
	var tail [12]byte
	copy(tail[:], key)
	// The lowest byte of c is reserved for the length.
	return final(a+le.Uint32(tail[:]), b+le.Uint32(tail[4:]), c+le.Uint32(tail[8:])<<8)
}

// hashInt64 is hashint8extended, which agrees with the narrower integers' hashes.
func hashInt64(n int64) uint64 {
	low, high := uint32(n), uint32(n>>32)
	if n < 0 {
		high = ^high
	}
	const state = initialState + 4
	return final(state+(low^high), state, state)
}

func mix(a, b, c uint32) (_, _, _ uint32) {
	a, c = (a-c)^bits.RotateLeft32(c, 4), c+b
	b, a = (b-a)^bits.RotateLeft32(a, 6), a+c
	c, b = (c-b)^bits.RotateLeft32(b, 8), b+a
	a, c = (a-c)^bits.RotateLeft32(c, 16), c+b
	b, a = (b-a)^bits.RotateLeft32(a, 19), a+c
	c, b = (c-b)^bits.RotateLeft32(b, 4), b+a
	return a, b, c
}

func final(a, b, c uint32) uint64 {
	c = (c ^ b) - bits.RotateLeft32(b, 14)
	a = (a ^ c) - bits.RotateLeft32(c, 11)
	b = (b ^ a) - bits.RotateLeft32(a, 25)
	c = (c ^ b) - bits.RotateLeft32(b, 16)
	a = (a ^ c) - bits.RotateLeft32(c, 4)
	b = (b ^ a) - bits.RotateLeft32(a, 14)
	c = (c ^ b) - bits.RotateLeft32(b, 24)
	return uint64(b)<<32 | uint64(c)
}
