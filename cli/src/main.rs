//! The `ggml-rs` command.

// Rust's usual start-up ignores SIGPIPE and reopens closed standard streams. The program that we run would inherit both.
#![no_main]

// These three are the guest's too.
#[macro_use]
#[path = "../../guest/src/table.rs"]
mod table;
#[path = "../../guest/src/plugin_name.rs"]
mod plugin_name;
#[cfg(target_os = "linux")]
#[path = "../../guest/src/switch.rs"]
mod switch;

mod check;
mod enable;
mod info;
mod library;
mod prefix;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod watcher;

use std::ffi::{OsString, c_char, c_int};
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::prefix::Prefix;

/// Why the command ends early.
pub struct Failure {
    message: String,
    status: c_int,
}

impl Failure {
    /// A shell gives these statuses too.
    fn to_start(program: &OsString, error: &std::io::Error) -> Self {
        let status = if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 };
        Self { message: format!("cannot run {}: {error}", program.display()), status }
    }
}

impl From<String> for Failure {
    /// As in `env` and `timeout`, 125 tells our own failures from the program's.
    fn from(message: String) -> Self {
        Self { message, status: 125 }
    }
}

fn arguments() -> Command {
    let flag = |name: &'static str, help: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let program = Arg::new("program").value_names(["PROGRAM", "ARGS"]).value_parser(value_parser!(OsString));
    let program = program.help("The program and its arguments").num_args(1..).trailing_var_arg(true);
    let place = Arg::new("place").value_name("PLACE").value_parser(value_parser!(PathBuf)).required(true);
    let place = place.help("A folder with ggml's CPU plugins in or below it, or a conda environment");
    let rounds = Arg::new("rounds").long("rounds").value_name("N").value_parser(value_parser!(u32).range(1..));

    let run = Command::new("run")
        .about("Run a program, and its children, with ggml-rs as the CPU backend of their own ggml")
        .arg(flag("quiet", "Do not say which ggml was found").short('q'))
        .arg(program.clone().required(true))
        .after_help("Example:\n  ggml-rs run llama-server -m model.gguf");
    let check = Command::new("check")
        .about("Tell whether ggml-rs is right and faster in a program; with none, test and time it on this machine")
        .arg(flag("json", "Print a report that can be pasted into a bug"))
        .arg(rounds.default_value("1").requires("program").help("Time the program N times each way, and take the best"))
        .arg(program)
        .after_help(format!(
            "Example:\n  ggml-rs check llama-completion -m model.gguf -p Hello -n 64\n\n{}",
            check::STATUSES
        ));
    let enable = Command::new("enable")
        .about("Make the programs in a place use ggml-rs from now on")
        .arg(flag("copy", "Copy the plugin instead of linking to it, for a service's user or another machine"))
        .arg(place.clone());
    let disable = Command::new("disable").about("Undo what `enable` did in a place").arg(place);
    let info = Command::new("info")
        .about("Print the version, the SIMD level and the folders that a build needs")
        .arg(Arg::new("item").value_name("ITEM").value_parser(info::ITEMS).help("Print only this value"));
    Command::new("ggml-rs")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Faster CPU inference for the llama.cpp, whisper.cpp and other ggml programs that you have installed")
        .subcommands(cfg!(target_os = "linux").then_some(run))
        .subcommands([check, enable, disable, info])
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// Returns the exit status.
fn carry_out(action: &str, given: &ArgMatches) -> Result<c_int, Failure> {
    let program = || given.get_many::<OsString>("program").into_iter().flatten().collect::<Vec<_>>();
    let place = || given.get_one::<PathBuf>("place").expect("it is required");
    match action {
        #[cfg(target_os = "linux")]
        "run" => return Err(run::replace_with(&program(), given.get_flag("quiet"), &Prefix::find()?)),
        "check" => {
            let rounds = *given.get_one("rounds").expect("it has a default");
            return check::run(&program(), rounds, given.get_flag("json"), &Prefix::find()?);
        }
        "enable" => enable::enable(place(), given.get_flag("copy"), &Prefix::find()?)?,
        "disable" => enable::disable(place())?,
        _ => info::print(given.get_one::<String>("item").map(String::as_str), &Prefix::find()?)?,
    }
    Ok(0)
}

/// Writes to standard output, which may be a pipe that has been closed.
fn print(text: &str) -> Result<(), String> {
    std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).map_err(|error| error.to_string())
}

/// Without Rust's start-up, only glibc and Windows tell the standard library the arguments.
fn command_line(_count: c_int, _words: *const *const c_char) -> Vec<OsString> {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStringExt;
        // SAFETY: the C runtime passes that many terminated texts.
        let word = |index| unsafe { std::ffi::CStr::from_ptr(*_words.add(index)) }.to_bytes().to_vec();
        (0.._count as usize).map(word).map(OsString::from_vec).collect()
    }
    #[cfg(windows)]
    std::env::args_os().collect()
}

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    let matches = arguments().get_matches_from(command_line(count, words));
    let (action, given) = matches.subcommand().expect("it is required");
    carry_out(action, given).unwrap_or_else(|Failure { message, status }| {
        eprintln!("ggml-rs: {message}");
        status
    })
}
