//! The `ggml-rs` command.

// Rust's usual start-up ignores SIGPIPE and reopens closed standard streams. The program that we run would inherit both.
#![no_main]

mod info;
mod prefix;
mod run;
mod watcher;

use std::ffi::{OsString, c_int};

use clap::{Arg, ArgAction, Command, value_parser};

use crate::prefix::Prefix;

/// Why the command ends early.
pub struct Failure {
    message: String,
    status: c_int,
}

impl From<String> for Failure {
    /// As in `env` and `timeout`, 125 tells our own failures from the program's.
    fn from(message: String) -> Self {
        Self { message, status: 125 }
    }
}

fn arguments() -> Command {
    let quiet = Arg::new("quiet").short('q').long("quiet").action(ArgAction::SetTrue);
    let program = Arg::new("program").value_names(["PROGRAM", "ARGS"]).value_parser(value_parser!(OsString));
    let run = Command::new("run")
        .about("Run a program, and its children, with ggml-rs as the CPU backend of their own ggml")
        .arg(quiet.help("Do not say which ggml was found"))
        .arg(program.help("The program and its arguments").required(true).num_args(1..).trailing_var_arg(true))
        .after_help("Example:\n  ggml-rs run llama-server -m model.gguf");
    let info = Command::new("info")
        .about("Print the version, the SIMD level and the folders that a build needs")
        .arg(Arg::new("item").value_name("ITEM").value_parser(info::ITEMS).help("Print only this value"));
    Command::new("ggml-rs")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Faster CPU inference for the llama.cpp, whisper.cpp and other ggml programs that you have installed")
        .subcommands([run, info])
        .subcommand_required(true)
        .arg_required_else_help(true)
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let matches = arguments().get_matches();
    let outcome = Prefix::find().map_err(Failure::from).and_then(|prefix| match matches.subcommand() {
        Some(("run", run)) => {
            let command: Vec<&OsString> = run.get_many("program").into_iter().flatten().collect();
            Err(run::replace_with(&command, run.get_flag("quiet"), &prefix))
        }
        Some((_, info)) => Ok(info::print(info.get_one::<String>("item").map(String::as_str), &prefix)?),
        None => Ok(()),
    });
    outcome.map(|()| 0).unwrap_or_else(|Failure { message, status }| {
        eprintln!("ggml-rs: {message}");
        status
    })
}
