//! The caller's data in each of its layouts, and regions.

mod area;
pub mod arena;
mod atomics;
mod bounce;
mod buffer;
mod bytes;
pub mod cuda;
mod data;
mod grid;
mod packer;
mod pieces;
mod region;
mod run;
pub mod segment;
mod sparse;
mod strided;

pub use area::Area;
pub use buffer::{Buffer, Copied, Refused};
pub use bytes::Bytes;
pub use data::Data;
pub use packer::{Packer, RawPacker};
pub use pieces::{Piece, Pieces};
pub use region::{Generation, Region, RegionAddress};
pub use run::Run;
pub use strided::Strided;
