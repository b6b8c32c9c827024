// One 16-bit format's scalar and pair types. See define.h for the parameters.

struct CF_HALF {
 protected:
  unsigned short __x;

 public:
  CF_HALF() = default;
  constexpr CF_HALF(const CF_HALF_RAW& raw) : __x(raw.x) {}
  explicit CF_HALF(const CF_OTHER_HALF& other);  // In cuda_bf16.h, which knows both formats.

  // A volatile object is read and written through the raw type.
  CF_HALF& operator=(const CF_HALF_RAW& raw) { return __x = raw.x, *this; }
  void operator=(const CF_HALF_RAW& raw) volatile { __x = raw.x; }
  void operator=(const volatile CF_HALF_RAW& raw) volatile { __x = raw.x; }
  operator CF_HALF_RAW() const { return {__x}; }
  operator CF_HALF_RAW() const volatile { return {__x}; }

#ifdef CF_HAS_CONVERSIONS
  CF_HALF(float x) : __x(CF_FORMAT::encode(cuferry::math::Rounding::rn, x)) {}
  CF_HALF(double x) : __x(CF_FORMAT::encode_double(x)) {}
  CF_HALF& operator=(float x) { return *this = CF_HALF(x); }
  CF_HALF& operator=(double x) { return *this = CF_HALF(x); }
  operator float() const { return CF_FORMAT::decode(__x); }
  constexpr operator bool() const { return (__x & ~CF_FORMAT::sign) != 0; }

  // clang-format off
#define CUFERRY_TO(Int) \
  operator Int() const { return cuferry::math::to_integer<Int>(cuferry::math::Rounding::rz, CF_FORMAT::decode(__x)); }
#define CUFERRY_TO_AND_FROM(Int)                                \
  CUFERRY_TO(Int)                                               \
  CF_HALF(Int x) : CF_HALF(cuferry::math::integer_to_odd(x)) {} \
  CF_HALF& operator=(Int x) { return *this = CF_HALF(x); }

  CUFERRY_TO(char) CUFERRY_TO(signed char) CUFERRY_TO(unsigned char)
  CUFERRY_TO_AND_FROM(short)     CUFERRY_TO_AND_FROM(unsigned short)
  CUFERRY_TO_AND_FROM(int)       CUFERRY_TO_AND_FROM(unsigned)
  CUFERRY_TO_AND_FROM(long)      CUFERRY_TO_AND_FROM(unsigned long)
  CUFERRY_TO_AND_FROM(long long) CUFERRY_TO_AND_FROM(unsigned long long)
#undef CUFERRY_TO_AND_FROM
#undef CUFERRY_TO
  // clang-format on
#endif
};

struct alignas(4) CF_HALF2 {
  CF_HALF x, y;

  CF_HALF2() = default;
  constexpr CF_HALF2(const CF_HALF& low, const CF_HALF& high) : x(low), y(high) {}
  constexpr CF_HALF2(const CF_HALF2_RAW& raw) : x(CF_HALF_RAW{raw.x}), y(CF_HALF_RAW{raw.y}) {}
  operator CF_HALF2_RAW() const { return {x.operator CF_HALF_RAW().x, y.operator CF_HALF_RAW().x}; }
};
