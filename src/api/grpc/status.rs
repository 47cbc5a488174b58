//! Refusals as gRPC statuses.

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

use crate::base::{Refusal, RefusalKind};

// A status travels in headers, which many clients and proxies cut off at 8 KiB. Its message is in there twice.
const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_DETAIL_BYTES: usize = 2400;

impl From<RefusalKind> for Code {
    fn from(kind: RefusalKind) -> Self {
        match kind {
            RefusalKind::InvalidArgument => Code::InvalidArgument,
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::AlreadyExists => Code::AlreadyExists,
            RefusalKind::FailedPrecondition => Code::FailedPrecondition,
            RefusalKind::ResourceExhausted => Code::ResourceExhausted,
            RefusalKind::OutOfRange => Code::OutOfRange,
            RefusalKind::Unavailable => Code::Unavailable,
            RefusalKind::Unauthenticated => Code::Unauthenticated,
            RefusalKind::Internal => Code::Internal,
        }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let (code, message) = (refusal.kind.into(), cut(&refusal.message));
        if refusal.problems.is_empty() {
            return Self::new(code, message);
        }
        let (mut violations, mut size) = (Vec::new(), 0);
        for (index, problem) in refusal.problems.iter().enumerate() {
            let (field, description) = (cut(&problem.field), cut(&problem.message));
            size += field.len() + description.len() + 8;
            if size > MAX_DETAIL_BYTES {
                violations.push(FieldViolation::new("", format!("and {} more", refusal.problems.len() - index)));
                break;
            }
            violations.push(FieldViolation::new(field, description));
        }
        Self::with_error_details(code, message, ErrorDetails::with_bad_request(violations))
    }
}

fn cut(text: &str) -> String {
    match text.floor_char_boundary(MAX_MESSAGE_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
