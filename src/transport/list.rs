//! The value of `TAGWIRE_TRANSPORTS`, in Tagwire's words and in those of `UCX_TLS`.

/// The words of a list. Those after a `^` are excluded.
pub struct List<'a> {
    /// It is empty where all are wanted.
    pub wanted: Vec<&'a str>,
    pub excluded: Vec<&'a str>,
}

impl<'a> List<'a> {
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
}

/// Each row is one of UCX's transports: the words that select it, and what does its job here, if
/// anything does. A part is allowed while any of its rows is, so `^dc` leaves verbs on, as it leaves
/// UCX on the card.
const ROWS: [(&str, &str); 17] = [
    ("self", "self"),
    ("shm sm mm vader posix", "shm"),
    ("shm sm mm vader sysv", "shm"),
    ("shm sm mm vader xpmem", "shm"),
    ("cma sm vader", "cma"),
    ("knem sm vader", "knem"),
    ("verbs ib infiniband roce rdma openib rc rc_v rc_verbs", "verbs"),
    ("verbs ib infiniband roce rdma openib rc rc_x rc_mlx5", "verbs"),
    ("verbs ib infiniband roce rdma openib dc dc_x dc_mlx5", "verbs"),
    ("verbs ib infiniband roce rdma openib ud ud_v ud_verbs", "verbs"),
    ("verbs ib infiniband roce rdma openib ud ud_x ud_mlx5", "verbs"),
    ("verbs ib infiniband roce rdma openib srd", "verbs"),
    ("tcp sockets", "tcp"),
    ("cuda cuda_copy", "cuda_copy"),
    ("cuda cuda_ipc", "cuda_ipc"),
    ("gdr_copy rocm rocm_copy rocm_ipc rocm_gdr ze ze_copy ze_ipc", ""),
    ("ugni ugni_smsg ugni_udt ugni_rdma gga gga_mlx5 cm rdmacm sockcm", ""),
];

#[derive(Clone, Debug, Default)]
pub struct TransportList {
    allowed: Vec<&'static str>,
    is_all: bool,
    /// Whether it rules out copies from device to device. Unlike `UCX_TLS`, a list that does not
    /// speak of CUDA leaves that to `TAGWIRE_CUDA`.
    pub stages_cuda: bool,
}

impl TransportList {
    /// `drivers` are the names of the transports other than shared memory.
    pub(super) fn parse(text: &str, drivers: &[&'static str]) -> Result<Self, String> {
        let valid = format!(
            "the valid values are self, shm, cma, knem, {}, all, and the names that UCX_TLS takes; those after a ^ are left out",
            drivers.join(", ")
        );
        let unlisted = drivers.iter().filter(|&&name| ROWS.iter().all(|&(_, part)| part != name));
        let rows: Vec<_> = unlisted.map(|&name| (name, name)).chain(ROWS).collect();
        let mut list = List::split(text);
        // UCX marks a name that is no alias with `\`, and one for wire-up alone with `:aux`.
        for word in list.wanted.iter_mut().chain(&mut list.excluded) {
            *word = word.trim_start_matches('\\').trim_end_matches(":aux");
            if !rows.iter().any(|(names, _)| is_named(names, &[word])) {
                return Err(format!("{word:?} is unknown; {valid}"));
            }
        }
        let is_allowed = |names| {
            (list.wanted.is_empty() || is_named(names, &list.wanted))
                && !is_named(names, &list.excluded)
        };
        let has = |wanted| rows.iter().any(|&(names, part)| part == wanted && is_allowed(names));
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
        let speaks_of_cuda = has("cuda_copy") || is_named("cuda cuda_ipc", &list.excluded);
        let stages_cuda = speaks_of_cuda && !has("cuda_ipc");
        let is_all = names.clone().all(|name| is_on(&name));
        Ok(Self { allowed: names.filter(is_on).collect(), is_all, stages_cuda })
    }

    pub fn allows(&self, name: &str) -> bool {
        self.allowed.contains(&name)
    }

    /// A text that parses to the same list.
    pub fn show(&self) -> String {
        match self.stages_cuda {
            true => self.allowed.join(",") + ",cuda_copy",
            false if self.is_all => "all".into(),
            false => self.allowed.join(","),
        }
    }
}

fn is_named(names: &str, words: &[&str]) -> bool {
    names.split(' ').any(|name| words.contains(&name))
}
