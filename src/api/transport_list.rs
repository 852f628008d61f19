//! The value of `TAGWIRE_TRANSPORTS`, in Tagwire's words and in those of `UCX_TLS`.

use super::values::List;
use crate::transport::Transports;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Own,
    Shm,
    Cma,
    Knem,
    Verbs,
    Tcp,
    CudaCopy,
    CudaIpc,
    /// One of UCX's that has no counterpart here.
    Other,
}

/// Each row is one of UCX's transports: the words that select it, and what does its job here. A
/// part is allowed while any of its rows is, so `^dc` leaves verbs on, as it leaves UCX on the card.
const ROWS: [(&str, Part); 17] = [
    ("self", Part::Own),
    ("shm sm mm vader posix", Part::Shm),
    ("shm sm mm vader sysv", Part::Shm),
    ("shm sm mm vader xpmem", Part::Shm),
    ("cma sm vader", Part::Cma),
    ("knem sm vader", Part::Knem),
    ("verbs ib infiniband roce rdma openib rc rc_v rc_verbs", Part::Verbs),
    ("verbs ib infiniband roce rdma openib rc rc_x rc_mlx5", Part::Verbs),
    ("verbs ib infiniband roce rdma openib dc dc_x dc_mlx5", Part::Verbs),
    ("verbs ib infiniband roce rdma openib ud ud_v ud_verbs", Part::Verbs),
    ("verbs ib infiniband roce rdma openib ud ud_x ud_mlx5", Part::Verbs),
    ("verbs ib infiniband roce rdma openib srd", Part::Verbs),
    ("tcp sockets", Part::Tcp),
    ("cuda cuda_copy", Part::CudaCopy),
    ("cuda cuda_ipc", Part::CudaIpc),
    ("gdr_copy rocm rocm_copy rocm_ipc rocm_gdr ze ze_copy ze_ipc", Part::Other),
    ("ugni ugni_smsg ugni_udt ugni_rdma gga gga_mlx5 cm rdmacm sockcm", Part::Other),
];
const VALID: &str = "the valid values are self, shm, cma, knem, verbs, tcp, all, and the names that UCX_TLS takes; those after a ^ are left out";

#[derive(Clone, Copy, Debug, Default)]
pub struct TransportList {
    pub allowed: Transports,
    /// Whether it rules out copies from device to device. Unlike `UCX_TLS`, a list that does not
    /// speak of CUDA leaves that to `TAGWIRE_CUDA`.
    pub stages_cuda: bool,
}

impl TransportList {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut list = List::split(text);
        // UCX marks a name that is no alias with `\`, and one for wire-up alone with `:aux`.
        for word in list.wanted.iter_mut().chain(&mut list.excluded) {
            *word = word.trim_start_matches('\\').trim_end_matches(":aux");
            if !ROWS.iter().any(|row| is_named(row.0, &[word])) {
                return Err(format!("{word:?} is unknown; {VALID}"));
            }
        }
        let is_allowed = |names| {
            (list.wanted.is_empty() || is_named(names, &list.wanted))
                && !is_named(names, &list.excluded)
        };
        let has = |part| ROWS.iter().any(|row| row.1 == part && is_allowed(row.0));
        // CMA and KNEM move only the data of large messages, whose headers need shared memory.
        let needs_shm = !list.wanted.is_empty() && (has(Part::Cma) || has(Part::Knem));
        let shm = has(Part::Shm) || needs_shm && !list.excluded.contains(&"shm");
        let (verbs, tcp) = (has(Part::Verbs), has(Part::Tcp));
        if !(has(Part::Own) || shm || verbs || tcp) {
            return Err(format!("it leaves no transport; {VALID}"));
        }
        // A worker can always send to itself: through shared memory, or else by `self`.
        let own = has(Part::Own) || !shm;
        let (cma, knem) = (shm && has(Part::Cma), shm && has(Part::Knem));
        let speaks_of_cuda = has(Part::CudaCopy) || is_named("cuda cuda_ipc", &list.excluded);
        Ok(Self {
            allowed: Transports { own, shm, cma, knem, verbs, tcp },
            stages_cuda: speaks_of_cuda && !has(Part::CudaIpc),
        })
    }

    /// A text that parses to the same list.
    pub fn show(&self) -> String {
        let Transports { own, shm, cma, knem, verbs, tcp } = self.allowed;
        let words = [
            (own, "self"),
            (shm, "shm"),
            (cma, "cma"),
            (knem, "knem"),
            (verbs, "verbs"),
            (tcp, "tcp"),
            (self.stages_cuda, "cuda_copy"),
        ];
        words.iter().filter(|word| word.0).map(|word| word.1).collect::<Vec<_>>().join(",")
    }
}

fn is_named(names: &str, words: &[&str]) -> bool {
    names.split(' ').any(|name| words.contains(&name))
}
