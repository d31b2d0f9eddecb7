//! x
use lego_interp::{config::*, train::*};
fn main(){
 let mut b=ConfigBuilder::new(); for a in std::env::args().skip(2){b=b.set(&a).unwrap();}
 let c=b.build().unwrap(); let out=std::env::args().nth(1).unwrap();
 println!("{:?}",Training::new(&c,&out).resume(true).run(&mut []));
 for m in run_metrics(&lego_interp::store::Run::open(&out).unwrap()).unwrap(){print!("{}={:.3?} ",m.metric,m.value)}
}
