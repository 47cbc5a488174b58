//! How large a prompt a node's model takes, as far as the operator's setting and the model's refusals have shown.

/// Until a provider has counted a prompt. English has about four, and Chinese or JSON about three.
const BYTES_A_TOKEN: f64 = 3.0;
/// The rest of a window is left for the reply.
const PROMPT_SHARE: f64 = 0.8;

pub struct Window {
    tokens: Option<usize>,
    bytes_a_token: f64,
    learnt_bytes: Option<usize>,
}

impl Window {
    pub fn new(tokens: Option<usize>) -> Self {
        Self { tokens, bytes_a_token: BYTES_A_TOKEN, learnt_bytes: None }
    }

    /// `None` while nothing is known.
    pub fn max_bytes(&self) -> Option<usize> {
        let configured = self.tokens.map(|tokens| (tokens as f64 * PROMPT_SHARE * self.bytes_a_token) as usize);
        configured.into_iter().chain(self.learnt_bytes).min()
    }

    /// A provider counted a prompt of this size as so many tokens.
    pub fn counted(&mut self, bytes: usize, tokens: u64) {
        if tokens > 0 {
            // A server that drops what does not fit counts too few, and must not make the window seem larger.
            self.bytes_a_token = (bytes as f64 / tokens as f64).clamp(1.0, 4.5);
        }
    }

    /// A prompt of `refused` bytes was too long. The last that the model took had `accepted`.
    pub fn overflowed(&mut self, refused: usize, accepted: usize) {
        let guess = refused * 2 / 3;
        self.learn(if (guess..refused).contains(&accepted) { accepted } else { guess });
    }

    pub fn learn(&mut self, max_bytes: usize) {
        self.learnt_bytes = Some(self.learnt_bytes.map_or(max_bytes, |known| known.min(max_bytes)));
    }
}
