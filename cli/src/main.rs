//! The `hexwake` binary: wiring for the servers, and the client commands.

mod access;
mod backup;
mod bench;
mod bench_decode;
mod cluster;
mod demo;
mod erase;
mod export;
mod fence;
mod find;
mod import;
mod load;
mod options;
mod output;
mod preview;
mod report;
mod retention;
mod servers;
mod settings;
mod telemetry;
mod token;
mod topics;
mod watch;

use std::io::Write;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::settings::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Stores where moving things are and were.
///
/// Every option can also come from its HEXWAKE_* variable, or from the --config file.
#[derive(Parser)]
#[command(name = "hexwake", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run everything in one process, on an embedded broker
    Dev(servers::Dev),
    /// Consume positions from Kafka into tablets, and serve them to query processes
    Ingest(servers::Ingest),
    /// Serve the HTTP API
    Query(servers::Query),
    /// Store the positions in files: CSV, TSV, JSON, JSON Lines, GeoJSON, GPX, Parquet, xlsx or GTFS-Realtime
    Import(Box<import::Import>),
    /// Show what a topic's last records would store, or propose a mapping for them
    Preview(preview::Preview),
    /// Ask where things are or were
    #[command(subcommand)]
    Find(find::Find),
    /// Add, list and remove the fences that raise alerts
    #[command(subcommand)]
    Fence(fence::Fence),
    /// Print alerts or positions as they come
    #[command(subcommand)]
    Watch(watch::Watch),
    /// Save events as GeoParquet, CSV, JSON Lines or GeoJSON
    Export(export::Export),
    /// Erase the events that pass a filter, after showing how many they are
    Erase(erase::Erase),
    /// Print a signed token with scopes, limits and an expiry
    Token(token::Token),
    /// Copy a running store into a directory on this machine
    Backup(backup::Backup),
    /// Make a store from a backup
    Restore(backup::Restore),
    /// Check the checksums of a store or a backup, and that its area and track rows agree
    Verify(backup::Verify),
    /// Copy a store that is not running, or a backup, into one with another number of tablets
    Reshard(cluster::Reshard),
    /// Put a store under load, audit it, and judge it against an SLO
    Loadgen(load::Loadgen),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Time reads of two empty stores after filling them. For scripts/bench; not a stable interface
    #[command(hide = true)]
    BenchReads(load::BenchReads),
    /// Print a seeded history as JSON Lines. For the benchmarks
    #[command(hide = true)]
    BenchEvents(bench::Events),
    /// Store JSON Lines from the input, without Kafka. For the benchmarks
    #[command(hide = true)]
    BenchLoad(bench::Load),
    /// Time the decoding of one event in each format. For the benchmarks
    #[command(hide = true)]
    BenchDecode,
}

/// Returns whether the command succeeded.
async fn run() -> anyhow::Result<bool> {
    let settings = Settings::load(&Cli::command())?;
    let cli = Cli::from_arg_matches(&settings.apply(Cli::command()).get_matches())?;
    telemetry::start_logs();
    // The usual 1,024 are fewer than the tablets' files and the connections that are allowed.
    let _ = rlimit::increase_nofile_limit(1 << 20);
    match cli.command {
        Command::Dev(dev) => dev.run(&settings).await?,
        Command::Ingest(ingest) => ingest.run(&settings).await?,
        Command::Query(query) => query.run(&settings).await?,
        Command::Import(import) => import.run(&settings).await?,
        Command::Preview(preview) => tokio::task::block_in_place(|| preview.run(&settings))?,
        Command::Find(find) => find.run().await?,
        Command::Fence(fence) => fence.run().await?,
        Command::Watch(watch) => watch.run().await?,
        Command::Export(export) => export.run().await?,
        Command::Erase(erase) => erase.run().await?,
        Command::Token(token) => token.run()?,
        Command::Backup(backup) => backup.run().await?,
        Command::Restore(restore) => restore.run()?,
        Command::Verify(verify) => verify.run()?,
        Command::Reshard(reshard) => reshard.run()?,
        Command::Loadgen(loadgen) => return loadgen.run(&settings).await,
        Command::BenchReads(bench) => bench.run(&settings).await?,
        Command::BenchEvents(events) => events.run()?,
        Command::BenchLoad(load) => load.run()?,
        Command::BenchDecode => bench_decode::run()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Settings::default().apply(Cli::command()), "hexwake", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(true)
}

fn main() {
    let runtime = tokio::runtime::Runtime::new().expect("the system has threads to spare");
    let succeeded = runtime.block_on(run()).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        let harmless =
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !harmless {
            eprintln!("error: {error:#}");
        }
        harmless
    });
    exit(if succeeded { 0 } else { 1 })
}

/// Ends the process without waiting for its threads, one of which may be stuck on a dead broker.
#[allow(unsafe_code, reason = "a normal exit destroys RocksDB's and OpenSSL's globals under their running threads")]
fn exit(code: i32) -> ! {
    let _ = std::io::stdout().flush();
    // SAFETY: `_exit` takes an integer, and runs no code of this process.
    unsafe { libc::_exit(code) }
}
