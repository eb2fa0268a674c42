//! whisper-client MODEL WAV: prints the system information and what is said in 16 kHz mono audio.

use std::error::Error;

use whisper_rs::{FullParams, SamplingStrategy, WhisperContext, WhisperContextParameters};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, wav] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: whisper-client MODEL WAV".into());
    };
    let mut state = WhisperContext::new_with_params(model, WhisperContextParameters::default())?.create_state()?;
    println!("{}", whisper_rs::print_system_info());

    let samples: Vec<i16> = hound::WavReader::open(wav)?.into_samples().collect::<Result<_, _>>()?;
    let mut audio = vec![0.0; samples.len()];
    whisper_rs::convert_integer_to_float_audio(&samples, &mut audio)?;

    let mut params = FullParams::new(SamplingStrategy::Greedy { best_of: 1 });
    params.set_n_threads(2);
    state.full(params, &audio)?;
    println!("{}", state.as_iter().map(|segment| segment.to_string()).collect::<String>());
    Ok(())
}
