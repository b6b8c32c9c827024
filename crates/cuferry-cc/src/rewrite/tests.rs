//! The rewriter on single constructs, and on random mixtures of them.

use super::{Code, Target, rewrite};
use crate::lexer::Kind;

const DEVICE: Target = Target::Device { inlines: false, is_checked: false, has_host: true };

/// The tokens, without spaces.
fn squeezed(source: &[u8]) -> String {
    let code = Code::new(source);
    let bytes = (0..code.len()).flat_map(|at| code.spell(at..at + 1)).collect::<Vec<_>>();
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn gives(target: Target, source: &str, part: &str) {
    let result = squeezed(&rewrite(source.as_bytes(), target).unwrap().source);
    assert!(result.contains(&squeezed(part.as_bytes())), "{source}\nbecame\n{result}");
}

#[test]
fn a_launch_takes_its_whole_callee_and_no_more() {
    for (before, callee) in [
        ("", "k"),
        ("if (x)", "(*table[2])"),
        ("else", "::a::b<c<int>, (1 > 2)>::template k<1 << 3>"),
        ("return", "pick(1, 2)"),
        ("x ? f() :", "self->kernels[i].run"),
        ("(void)", "(k)"),
        ("case 1:", "k<N >= 2>"),
    ] {
        for [opening, closing] in [["<<<", ">>>"], ["<< <", ">> >"]] {
            let source = format!("void f() {{ {before} {callee}{opening}g<h<i<j>>>(n), 2 >> 1{closing}(a, b); }}");
            let launch =
                format!("{before} (::__cudaPushCallConfiguration(g<h<i<j>>>(n), 2 >> 1) ? (void)0 : {callee}(a, b));");
            gives(Target::Host, &source, &launch);
        }
    }
}

#[test]
fn a_kernel_names_itself_and_its_parameters() {
    for (declaration, described) in [
        ("__global__ void k(void)", "Kernel<void(), &k>::describe()"),
        (
            "__global__ void __launch_bounds__(8, 2) k(const ns::T<a, b>* p, int n = 3)",
            "(decltype(p), decltype(n)), &k>::describe(8, 2)",
        ),
        (
            "__global__ void k(T, float (*f)(int), int a[][4])",
            "(decltype(__cuferry_argument_0), decltype(f), decltype(a))",
        ),
        ("__global__ void k(S s, int S::*m)", "(decltype(s), decltype(m))"),
        ("namespace a::b { namespace { __global__ void k(int k)", "&::a::b::k>"),
        (
            "template <class T, typename T::I N = 1, class = void> __global__ void k(T x)",
            "&k<T, N, __cuferry_parameter_2>>",
        ),
        ("template <template <class> class C, class... A> __global__ void k(A... a)", "(decltype(a)...), &k<C, A...>>"),
        ("template <> __global__ void k<int, 2>(unsigned long long n)", "(decltype(n)), &k<int, 2>>"),
    ] {
        gives(DEVICE, &format!("{declaration} {{}} }} }}"), described);
    }
}

#[test]
fn functions_are_told_from_variables() {
    for variable in ["int x", "int x[2] = {1}", "int (*f)(int) = g", "S s(1)", "A<B(int)> a", "struct { int m; } s"] {
        gives(
            Target::Host,
            &format!("__device__ {variable};"),
            "__attribute__((used, section(\".cuferry.device.0\")))",
        );
    }
    for function in
        ["int f()", "S() : a(1), b{2}", "bool operator<(S) const", "int operator()(int)", "auto f() -> A<N == 1>"]
    {
        gives(
            Target::Host,
            &format!("__device__ {function} {{ }}"),
            &format!("{function} {{ ::cuferry::called_from_host"),
        );
    }
    gives(Target::Host, "auto f = [=] __device__ (int i) { };", "(int i) { ::cuferry::called_from_host");
    gives(Target::Host, "__host__ __device__ int f() { return 1; }", "int f() { return 1; }");
    gives(
        DEVICE,
        "__managed__ int a = 1, b[2] = {1, 2};",
        "int (&a) = ::cuferry::Unbound(), (&b)[2] = ::cuferry::Unbound();",
    );
    gives(
        DEVICE,
        "void f() { volatile __shared__ alignas(16) int s[4]; }",
        "alignas(16) volatile static thread_local int s[4];",
    );
    gives(DEVICE, "extern volatile __shared__ int s[];", "extern __thread volatile int s[];");
}

#[test]
fn only_functions_that_are_surely_for_the_host_are_marked() {
    let marks = |source: &str| squeezed(&rewrite(source.as_bytes(), DEVICE).unwrap().source).matches(".ident").count();
    for source in [
        "int f(int x) { if (x) { return 1; } return 0; }",
        "namespace n { extern \"C\" { struct S { public: int f() const { return 1; } }; } }",
        "template <class T> struct S : B<T> { S(int x) : m(x) { g(); } };",
        "struct S f(struct S s) { while (s.m) { g(); } return s; }",
    ] {
        assert_eq!(marks(source), 1, "{source}");
    }
    for source in [
        "__host__ __device__ int f(int x) { if (x) { return 1; } return 0; }",
        "struct S { __device__ int f(); }; int S::f() { return 1; }",
        "struct S { __device__ S() : a{1}, b(2) { g(); } };",
        "constexpr int f() { return 1; }",
        "struct S a[] = {f(1), {2}}; auto f = [](int x) { return x; };",
        "template <class T> concept C = requires(T x) { x + 1; };",
        "struct alignas(8) S { int m; }; enum E : decltype(1) { e };",
    ] {
        assert_eq!(marks(source), 0, "{source}");
    }
}

/// None of these holds anything to rewrite.
const PLAIN: [&[u8]; 14] = [
    br#"f("k<<<1, 1>>>(x) \" __global__");"#,
    br#"f(R"x(k<<<1, 1>>>() )" __shared__
        # pragma unroll )x");"#,
    br#"f(u8R"(")", L'"', '\'', '\\');"#,
    b"f(1'000'000, 0x1p-3, 1e+5, .5f);",
    b"/* k<<<1, 1>>>(); __device__ ' */",
    b"// k<<<1, 1>>>(); \" \n",
    b"friend S& operator<<<T>(S&, const A<B<C<T>>>&);",
    b"A<B<C<int>>>(x);",
    b"a << b >> c; a <<= 1; a >>= 1;",
    b"f(\"\xe9\xff\");",
    b"\r\n",
    b"\n# 7 \"my file.cu\"\n",
    b"__attribute__((__noinline__)) virtual void f() { asm(\"nop\"); }",
    b"int __global__x, x__device__;",
];
const CUDA: [&[u8]; 5] = [
    b"k<<<1,\n2>>>(\n3);",
    b"ns::\nk<int>\n<<<1, 2>>>();",
    b"__global__ void k(int,\r\nfloat x) { __shared__ int s; asm(\"mov\"\n: \"=r\"(s)); }",
    b"__managed__ int m[2] = {1,\n2};",
    b"\n#pragma unroll 4\n",
];

#[test]
fn everything_else_survives_on_its_own_line() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut mixture = |pieces: &[&[u8]]| -> Vec<u8> {
            let marked = (0..12).map(|_| [pieces[random.usize(..pieces.len())], b" mark; "].concat());
            marked.flatten().collect()
        };
        let (plain, mixed) = (mixture(&PLAIN), mixture(&[&PLAIN[..], &CUDA].concat()));
        let landmarks = |source: &[u8]| -> Vec<(String, Vec<u8>)> {
            let code = Code::new(source);
            let is_long_literal = |at: usize| {
                code.is(at, Kind::Literal)
                    && PLAIN.iter().any(|it| it.starts_with(&[b"f(", &*code.spell(at..at + 1)].concat()))
                    && code.spell(at..at + 1).len() > 2
            };
            (0..code.len())
                .filter(|&at| code.text(at) == "mark" || is_long_literal(at))
                .map(|at| (code.place(at), code.spell(at..at + 1)))
                .collect()
        };
        for target in [Target::Host, DEVICE] {
            assert_eq!(rewrite(&plain, target).unwrap().source, plain, "seed {seed}");
            assert_eq!(landmarks(&rewrite(&mixed, target).unwrap().source), landmarks(&mixed), "seed {seed}");
        }
    }
}

#[test]
fn no_jumble_of_tokens_makes_it_panic_or_hang() {
    let words: Vec<&str> = "__global__ __device__ __shared__ __managed__ __constant__ __host__ __launch_bounds__ template \
        class operator namespace extern asm alignas decltype void k ( ) ( ) { } { } [ ] < > <<< >>> , ; : :: = * ... \" R\" ' /* # 1 \n"
        .split(' ')
        .collect();
    let mut refused = 0;
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let source = (0..random.usize(..24)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        refused += [Target::Host, DEVICE].iter().filter(|&&target| rewrite(source.as_bytes(), target).is_err()).count();
    }
    assert!((1..20_000).contains(&refused), "{refused}");
}

#[test]
fn a_broken_launch_is_refused_at_its_line() {
    let error = rewrite(b"# 3 \"app.cu\"\nvoid f() {\n k<<<1, 2>>(x);\n}", Target::Host).err().unwrap();
    assert!(error.log.starts_with("app.cu:4: error: expected `>>>`"), "{error}");
}
