// Bitwise adders for instruction sets without three-input logic.

BITKIN_INLINE Bits majority(Bits a, Bits b, Bits c) { return (a & b) | (c & (a | b)); }

BITKIN_INLINE void full_add(Bits a, Bits b, Bits c, Bits& sum, Bits& carry) {
  const Bits odd = a ^ b;
  carry = (a & b) | (odd & c);
  sum = odd ^ c;
}
