//! The value of `TAGWIRE_TRANSPORTS`, and the names of UCX's transports, which it also takes.

use std::ffi::CStr;

/// This word allows libfabric without naming it, so only on the networks that need it.
const OFI_IF_NATIVE: &str = "ofi:auto";

/// The words of a setting such as `tcp,shm` or `^ib`. Those after a `^` are excluded.
pub struct List<'a> {
    /// The words before any `^`. There are none where everything is wanted, as with `all`.
    pub wanted: Vec<&'a str>,
    /// The words after the `^`.
    pub excluded: Vec<&'a str>,
}

impl<'a> List<'a> {
    /// Splits a text in lower case at its commas, semicolons and spaces.
    pub fn split(text: &'a str) -> Self {
        let words = |part: &'a str| -> Vec<_> {
            let words = part.split(|letter: char| ",;^".contains(letter) || letter.is_whitespace());
            words.filter(|word| !word.is_empty()).collect()
        };
        let (wanted, excluded) = text.split_once('^').unwrap_or((text, ""));
        let mut wanted = words(wanted);
        if wanted.iter().any(|&word| word == "all" || word == "any") {
            wanted.clear();
        }
        Self { wanted, excluded: words(excluded) }
    }

    /// Splits a list of transports, and drops the marks that UCX puts on them: a `\` before a name
    /// that is no alias, and `:aux` after one that is for wire-up alone.
    pub fn of_transports(text: &'a str) -> Self {
        let mut list = Self::split(text);
        for word in list.wanted.iter_mut().chain(&mut list.excluded) {
            *word = word.trim_start_matches('\\').trim_end_matches(":aux");
        }
        list
    }

    /// Returns all the words, wanted and excluded.
    pub fn words(&self) -> impl Iterator<Item = &'a str> {
        self.wanted.iter().chain(&self.excluded).copied()
    }

    /// Returns whether the list allows something, given the test for a word that names it.
    pub fn allows(&self, is_named: impl Fn(&str) -> bool) -> bool {
        let is_in = |words: &[&str]| words.iter().any(|word| is_named(word));
        (self.wanted.is_empty() || is_in(&self.wanted)) && !is_in(&self.excluded)
    }
}

/// One of UCX's transports, and what does its job in Tagwire.
#[derive(Clone, Copy, Debug)]
pub struct UcxTransport {
    /// UCX's own name for it.
    pub name: &'static CStr,
    /// The other words that select it in `UCX_TLS`, separated by spaces.
    aliases: &'static str,
    /// The name of the Tagwire transport that does its job, or `cuda_copy`, `gdr_copy` or `cuda_ipc`
    /// for a way to copy GPU memory. It is empty where nothing does.
    pub counterpart: &'static str,
}

impl UcxTransport {
    /// Every transport of UCX. Of those with one counterpart, the most like it comes first.
    pub const ALL: &[Self] = &[
        Self::new(c"self", "", "self"),
        Self::new(c"posix", "mm sm shm", "shm"),
        Self::new(c"sysv", "mm sm shm", "shm"),
        Self::new(c"xpmem", "mm sm shm", "shm"),
        Self::new(c"cma", "sm shm", "cma"),
        Self::new(c"knem", "sm shm", "knem"),
        Self::new(c"rc_verbs", "rc_v rc ib", "verbs"),
        Self::new(c"rc_mlx5", "rc_x rc ib", "verbs"),
        Self::new(c"dc_mlx5", "dc_x dc ib", "verbs"),
        Self::new(c"ud_verbs", "ud_v ud ib", "verbs"),
        Self::new(c"ud_mlx5", "ud_x ud ib", "verbs"),
        Self::new(c"srd", "ib", "ofi"),
        Self::new(c"tcp", "", "tcp"),
        Self::new(c"cuda_copy", "cuda", "cuda_copy"),
        Self::new(c"gdr_copy", "cuda", "gdr_copy"),
        Self::new(c"cuda_ipc", "cuda", "cuda_ipc"),
        // Nothing does the job of the rest, so one row stands for a whole family.
        Self::new(c"rocm_copy", "rocm rocm_ipc rocm_gdr", ""),
        Self::new(c"ze_copy", "ze ze_ipc", ""),
        Self::new(c"ugni_rdma", "ugni ugni_smsg ugni_udt", ""),
        Self::new(c"gga_mlx5", "gga", ""),
        Self::new(c"rdmacm", "cm sockcm", ""),
    ];

    const fn new(name: &'static CStr, aliases: &'static str, counterpart: &'static str) -> Self {
        Self { name, aliases, counterpart }
    }

    /// Returns whether a word in `UCX_TLS` selects it.
    pub fn is_named(&self, word: &str) -> bool {
        self.name.to_bytes() == word.as_bytes() || self.aliases.split(' ').any(|it| it == word)
    }

    /// Returns whether a word in `TAGWIRE_TRANSPORTS` selects it. That also takes Open MPI's words,
    /// and its `shm` is Tagwire's transport alone, where UCX's includes CMA and KNEM.
    fn is_named_here(&self, word: &str) -> bool {
        match word {
            "shm" => self.counterpart == "shm",
            "vader" => self.is_named("sm"),
            "verbs" | "infiniband" | "roce" | "rdma" | "openib" => self.counterpart == "verbs",
            "ofi" | "libfabric" | OFI_IF_NATIVE => self.counterpart == "ofi",
            "sockets" => self.is_named("tcp"),
            _ => self.is_named(word),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TransportList {
    allowed: Vec<&'static str>,
    is_all: bool,
    /// Whether it rules out copies from device to device. Unlike `UCX_TLS`, a list that does not
    /// speak of CUDA leaves that to `TAGWIRE_CUDA`.
    pub stages_cuda: bool,
    /// Whether it asks for libfabric by name, which is then used on any provider.
    pub names_ofi: bool,
}

impl TransportList {
    /// `drivers` are the names of the transports other than shared memory.
    pub(super) fn parse(text: &str, drivers: &[&'static str]) -> Result<Self, String> {
        let valid = format!(
            "the valid values are self, shm, cma, knem, {}, all, and the names that UCX_TLS takes; those after a ^ are left out",
            drivers.join(", ")
        );
        let list = List::of_transports(text);
        let is_known = |word: &str| {
            drivers.contains(&word) || UcxTransport::ALL.iter().any(|row| row.is_named_here(word))
        };
        if let Some(word) = list.words().find(|word| !is_known(word)) {
            return Err(format!("{word:?} is unknown; {valid}"));
        }
        // A transport is allowed while any of UCX's that it stands for is, so `^dc` leaves verbs on,
        // as it leaves UCX on the HCA. One that UCX does not have goes by its own name.
        let has = |name: &str| {
            let rows: Vec<_> =
                UcxTransport::ALL.iter().filter(|row| row.counterpart == name).collect();
            match rows.is_empty() {
                true => list.allows(|word| word == name),
                false => rows.iter().any(|row| list.allows(|word| row.is_named_here(word))),
            }
        };
        // CMA and KNEM move only the data of large messages, whose headers need shared memory.
        let needs_shm = !list.wanted.is_empty() && (has("cma") || has("knem"));
        let shm = has("shm") || needs_shm && !list.excluded.contains(&"shm");
        if !(has("self") || shm || drivers.iter().any(|&name| has(name))) {
            return Err(format!("it leaves no transport; {valid}"));
        }
        let is_on = |&name: &&'static str| match name {
            // A worker can always send to itself: through shared memory, or else by `self`.
            "self" => has(name) || !shm,
            "shm" => shm,
            "cma" | "knem" => shm && has(name),
            _ => has(name),
        };
        let names = ["self", "shm", "cma", "knem"].iter().chain(drivers).copied();
        let excludes_ipc = list.excluded.contains(&"cuda") || list.excluded.contains(&"cuda_ipc");
        let speaks_of_cuda = has("cuda_copy") || excludes_ipc;
        let stages_cuda = speaks_of_cuda && !has("cuda_ipc");
        let names_ofi =
            has("ofi") && list.wanted.iter().any(|&it| it == "ofi" || it == "libfabric");
        let is_all = names.clone().all(|name| is_on(&name)) && !names_ofi;
        Ok(Self { allowed: names.filter(is_on).collect(), is_all, stages_cuda, names_ofi })
    }

    pub fn allows(&self, name: &str) -> bool {
        self.allowed.contains(&name)
    }

    /// A text that parses to the same list.
    pub fn show(&self) -> String {
        let word = |&name| if name == "ofi" && !self.names_ofi { OFI_IF_NATIVE } else { name };
        let words = self.allowed.iter().map(word).collect::<Vec<_>>().join(",");
        match self.stages_cuda {
            true => words + ",cuda_copy",
            false if self.is_all => "all".into(),
            false => words,
        }
    }
}
