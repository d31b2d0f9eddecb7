//! x
use lego_interp::{config::*, engine::*, model::*};
fn main(){
 let mut b=ConfigBuilder::new(); for a in std::env::args().skip(1){b=b.set(&a).unwrap();}
 let c=b.build().unwrap(); let w=Weights::random(&c.shape(),1);
 let batch=c.vocabulary().encode(&c.test_chains("1",6).unwrap().chains(0..c.train.batch)).unwrap();
 let mut gs=vec![];
 for e in [EngineChoice::Fused,EngineChoice::Libtorch]{ let mut k=c.compute.clone(); k.engine=e;
  let mut g=create(&k,&w,UpdateRule::new(&c.train)).unwrap();
  g.backward(&batch,4,Loss::CrossEntropy,Noise::new(1,1)).unwrap(); gs.push(g.gradient().unwrap());
  let mut best=1e9f64; let t0=std::time::Instant::now();
  while t0.elapsed().as_secs_f64()<if e==EngineChoice::Fused {2.0} else {0.3} { let t=std::time::Instant::now(); g.backward(&batch,4,Loss::CrossEntropy,Noise::new(1,1)).unwrap(); g.update(1e-5).unwrap(); best=best.min(t.elapsed().as_secs_f64());}
  println!("{e} {:.3} ms",best*1e3);
 }
 let d=gs[0].iter().zip(&gs[1]).map(|(a,b)|(a-b).abs()).fold(0.0,f32::max); let m=gs[1].iter().map(|a|a.abs()).fold(0.0,f32::max);
 println!("diff {d} of {m}");
}
