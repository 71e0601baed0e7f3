//! A bytecode interpreter that tallies its own opcodes, and prints `opcode count` for each.

const OPCODES: usize = 120;

struct Cpu {
    a: u64,
    b: u64,
    position: usize,
    stack: Vec<u64>,
    memory: [u8; 256],
    tally: [u64; 256],
}

impl Cpu {
    fn push(&mut self, value: u64) {
        self.stack.push(value);
    }

    fn pop(&mut self) -> u64 {
        self.stack.pop().unwrap_or(self.b)
    }

    fn skip_if(&mut self, holds: bool) {
        self.position += usize::from(holds);
    }

    // The test takes the count of an arm from the line with its opcode, so each arm stays on one line.
    #[rustfmt::skip]
    #[inline(never)]
    fn run(&mut self, program: &[u8]) {
        while let Some(&opcode) = program.get(self.position) {
            self.position += 1;
            self.tally[usize::from(opcode)] += 1;
            match opcode {
                0 => self.a = self.a.wrapping_add(3).rotate_left(1),
                1 => self.b ^= self.a.wrapping_mul(10) >> 2,
                2 => self.push(self.a.rotate_left(1) ^ 17),
                3 => self.a = self.pop().wrapping_sub(24),
                4 => self.memory[self.b as usize % 104] = self.a as u8 ^ 5,
                5 => self.b = u64::from(self.memory[self.a as usize % 105]) + 38,
                6 => self.skip_if(self.a % 3 == 0),
                7 => self.a = self.memory[..107].iter().fold(self.b, |x, &y| x.rotate_left(8) ^ u64::from(y)),
                8 => self.b = self.b.checked_div(self.a % 3).unwrap_or(59),
                9 => self.stack.truncate(66),
                10 => self.a = self.a.wrapping_add(73).rotate_left(11),
                11 => self.b ^= self.a.wrapping_mul(80) >> 12,
                12 => self.push(self.a.rotate_left(2) ^ 87),
                13 => self.a = self.pop().wrapping_sub(94),
                14 => self.memory[self.b as usize % 114] = self.a as u8 ^ 15,
                15 => self.b = u64::from(self.memory[self.a as usize % 115]) + 108,
                16 => self.skip_if(self.a % 4 == 0),
                17 => self.a = self.memory[..117].iter().fold(self.b, |x, &y| x.rotate_left(18) ^ u64::from(y)),
                18 => self.b = self.b.checked_div(self.a % 4).unwrap_or(129),
                19 => self.stack.truncate(136),
                20 => self.a = self.a.wrapping_add(143).rotate_left(21),
                21 => self.b ^= self.a.wrapping_mul(150) >> 22,
                22 => self.push(self.a.rotate_left(3) ^ 157),
                23 => self.a = self.pop().wrapping_sub(164),
                24 => self.memory[self.b as usize % 124] = self.a as u8 ^ 25,
                25 => self.b = u64::from(self.memory[self.a as usize % 125]) + 178,
                26 => self.skip_if(self.a % 5 == 0),
                27 => self.a = self.memory[..127].iter().fold(self.b, |x, &y| x.rotate_left(28) ^ u64::from(y)),
                28 => self.b = self.b.checked_div(self.a % 5).unwrap_or(199),
                29 => self.stack.truncate(206),
                30 => self.a = self.a.wrapping_add(213).rotate_left(31),
                31 => self.b ^= self.a.wrapping_mul(220) >> 1,
                32 => self.push(self.a.rotate_left(4) ^ 227),
                33 => self.a = self.pop().wrapping_sub(234),
                34 => self.memory[self.b as usize % 134] = self.a as u8 ^ 4,
                35 => self.b = u64::from(self.memory[self.a as usize % 135]) + 248,
                36 => self.skip_if(self.a % 6 == 0),
                37 => self.a = self.memory[..137].iter().fold(self.b, |x, &y| x.rotate_left(7) ^ u64::from(y)),
                38 => self.b = self.b.checked_div(self.a % 6).unwrap_or(269),
                39 => self.stack.truncate(276),
                40 => self.a = self.a.wrapping_add(283).rotate_left(10),
                41 => self.b ^= self.a.wrapping_mul(290) >> 11,
                42 => self.push(self.a.rotate_left(5) ^ 297),
                43 => self.a = self.pop().wrapping_sub(304),
                44 => self.memory[self.b as usize % 144] = self.a as u8 ^ 14,
                45 => self.b = u64::from(self.memory[self.a as usize % 145]) + 318,
                46 => self.skip_if(self.a % 7 == 0),
                47 => self.a = self.memory[..147].iter().fold(self.b, |x, &y| x.rotate_left(17) ^ u64::from(y)),
                48 => self.b = self.b.checked_div(self.a % 7).unwrap_or(339),
                49 => self.stack.truncate(346),
                50 => self.a = self.a.wrapping_add(353).rotate_left(20),
                51 => self.b ^= self.a.wrapping_mul(360) >> 21,
                52 => self.push(self.a.rotate_left(6) ^ 367),
                53 => self.a = self.pop().wrapping_sub(374),
                54 => self.memory[self.b as usize % 154] = self.a as u8 ^ 24,
                55 => self.b = u64::from(self.memory[self.a as usize % 155]) + 388,
                56 => self.skip_if(self.a % 8 == 0),
                57 => self.a = self.memory[..157].iter().fold(self.b, |x, &y| x.rotate_left(27) ^ u64::from(y)),
                58 => self.b = self.b.checked_div(self.a % 8).unwrap_or(409),
                59 => self.stack.truncate(416),
                60 => self.a = self.a.wrapping_add(423).rotate_left(30),
                61 => self.b ^= self.a.wrapping_mul(430) >> 31,
                62 => self.push(self.a.rotate_left(7) ^ 437),
                63 => self.a = self.pop().wrapping_sub(444),
                64 => self.memory[self.b as usize % 164] = self.a as u8 ^ 3,
                65 => self.b = u64::from(self.memory[self.a as usize % 165]) + 458,
                66 => self.skip_if(self.a % 9 == 0),
                67 => self.a = self.memory[..167].iter().fold(self.b, |x, &y| x.rotate_left(6) ^ u64::from(y)),
                68 => self.b = self.b.checked_div(self.a % 9).unwrap_or(479),
                69 => self.stack.truncate(486),
                70 => self.a = self.a.wrapping_add(493).rotate_left(9),
                71 => self.b ^= self.a.wrapping_mul(500) >> 10,
                72 => self.push(self.a.rotate_left(8) ^ 507),
                73 => self.a = self.pop().wrapping_sub(514),
                74 => self.memory[self.b as usize % 174] = self.a as u8 ^ 13,
                75 => self.b = u64::from(self.memory[self.a as usize % 175]) + 528,
                76 => self.skip_if(self.a % 10 == 0),
                77 => self.a = self.memory[..177].iter().fold(self.b, |x, &y| x.rotate_left(16) ^ u64::from(y)),
                78 => self.b = self.b.checked_div(self.a % 10).unwrap_or(549),
                79 => self.stack.truncate(556),
                80 => self.a = self.a.wrapping_add(563).rotate_left(19),
                81 => self.b ^= self.a.wrapping_mul(570) >> 20,
                82 => self.push(self.a.rotate_left(9) ^ 577),
                83 => self.a = self.pop().wrapping_sub(584),
                84 => self.memory[self.b as usize % 184] = self.a as u8 ^ 23,
                85 => self.b = u64::from(self.memory[self.a as usize % 185]) + 598,
                86 => self.skip_if(self.a % 11 == 0),
                87 => self.a = self.memory[..187].iter().fold(self.b, |x, &y| x.rotate_left(26) ^ u64::from(y)),
                88 => self.b = self.b.checked_div(self.a % 11).unwrap_or(619),
                89 => self.stack.truncate(626),
                90 => self.a = self.a.wrapping_add(633).rotate_left(29),
                91 => self.b ^= self.a.wrapping_mul(640) >> 30,
                92 => self.push(self.a.rotate_left(10) ^ 647),
                93 => self.a = self.pop().wrapping_sub(654),
                94 => self.memory[self.b as usize % 194] = self.a as u8 ^ 2,
                95 => self.b = u64::from(self.memory[self.a as usize % 195]) + 668,
                96 => self.skip_if(self.a % 12 == 0),
                97 => self.a = self.memory[..197].iter().fold(self.b, |x, &y| x.rotate_left(5) ^ u64::from(y)),
                98 => self.b = self.b.checked_div(self.a % 12).unwrap_or(689),
                99 => self.stack.truncate(696),
                100 => self.a = self.a.wrapping_add(703).rotate_left(8),
                101 => self.b ^= self.a.wrapping_mul(710) >> 9,
                102 => self.push(self.a.rotate_left(11) ^ 717),
                103 => self.a = self.pop().wrapping_sub(724),
                104 => self.memory[self.b as usize % 204] = self.a as u8 ^ 12,
                105 => self.b = u64::from(self.memory[self.a as usize % 205]) + 738,
                106 => self.skip_if(self.a % 13 == 0),
                107 => self.a = self.memory[..207].iter().fold(self.b, |x, &y| x.rotate_left(15) ^ u64::from(y)),
                108 => self.b = self.b.checked_div(self.a % 13).unwrap_or(759),
                109 => self.stack.truncate(766),
                110 => self.a = self.a.wrapping_add(773).rotate_left(18),
                111 => self.b ^= self.a.wrapping_mul(780) >> 19,
                112 => self.push(self.a.rotate_left(12) ^ 787),
                113 => self.a = self.pop().wrapping_sub(794),
                114 => self.memory[self.b as usize % 214] = self.a as u8 ^ 22,
                115 => self.b = u64::from(self.memory[self.a as usize % 215]) + 808,
                116 => self.skip_if(self.a % 14 == 0),
                117 => self.a = self.memory[..217].iter().fold(self.b, |x, &y| x.rotate_left(25) ^ u64::from(y)),
                118 => self.b = self.b.checked_div(self.a % 14).unwrap_or(829),
                119 => self.stack.truncate(836),
                _ => panic!("unknown opcode"),
            }
        }
    }
}

fn main() {
    let length = std::env::args()
        .nth(1)
        .map_or(30_000, |length| length.parse().unwrap());
    let states = std::iter::successors(Some(1u64), |state| {
        Some(state.wrapping_mul(6364136223846793005) ^ 0x9e37)
    });
    let program: Vec<u8> = states
        .map(|state| ((state >> 33) % OPCODES as u64) as u8)
        .take(length)
        .collect();
    let mut cpu = Cpu {
        a: 1,
        b: 2,
        position: 0,
        stack: Vec::new(),
        memory: [0; 256],
        tally: [0; 256],
    };
    cpu.run(&program);
    for (opcode, count) in cpu.tally[..OPCODES].iter().enumerate() {
        println!("{opcode} {count}");
    }
    println!("state {:x}", cpu.a ^ cpu.b);
}
